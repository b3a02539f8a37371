use super::*;

fn cuda_13_0() -> Support {
    Support { cuda: (13, 0), numbers: [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121].into() }
}

fn resolve(text: &str) -> Result<Archs> {
    Archs::resolve(&ArchList::parse(text, Dialect::Ours)?, Some(&cuda_13_0()), None)
}

#[test]
fn lists_are_read_as_people_write_them() {
    for (text, expected) in [
        ("90", "sm_90"),
        ("sm_90", "sm_90"),
        ("9.0", "sm_90"),
        ("90-real", "sm_90"),
        ("SM_90", "sm_90"),
        ("sm90", "sm_90"),
        ("90a", "sm_90a"),
        ("9.0a", "sm_90a"),
        ("100f", "sm_100f"),
        ("12.0", "sm_120"),
        ("80,90", "sm_80 sm_90"),
        ("90;80;90", "sm_80 sm_90"),
        ("8.0 9.0+PTX", "sm_80 sm_90 compute_90"),
        ("90-virtual", "compute_90"),
        ("compute_90", "compute_90"),
        ("\"80;90\"", "sm_80 sm_90"),
        ("[80, 90]\r\n", "sm_80 sm_90"),
        ("hopper", "sm_90"),
        ("H100", "sm_90"),
        ("a100,b200+PTX", "sm_80 sm_100 compute_100"),
        ("-arch=sm_90", "sm_90"),
        ("-gencode=arch=compute_90,code=sm_90", "sm_90"),
        ("-gencode arch=compute_90,code=[sm_90,compute_90]", "sm_90 compute_90"),
        ("-gencode=arch=compute_90,code=\\\"sm_90,compute_90\\\"", "sm_90 compute_90"),
        ("-gencode=arch=compute_80,code=sm_86", "arch=compute_80,code=sm_86"),
        ("all-major", "sm_75 sm_80 sm_90 sm_100 sm_110 sm_120 compute_120"),
    ] {
        assert_eq!(resolve(text).map(|archs| archs.to_string()).as_deref(), Ok(expected), "{text}");
    }
    assert_eq!(resolve("all").unwrap().0.len(), 13);
}

#[test]
fn bad_lists_name_what_is_wrong() {
    for (text, expected) in [
        ("70", "CUDA 13.0 cannot compile for sm_70"),
        ("95", "sm_95"),
        ("9,0", "`9`"),
        ("gfx90a", "`gfx90a`"),
        ("80a", "sm_80a"),
        (";", "`;`"),
        ("100 100f", "same GPU"),
        ("arch=compute_90", "lacks its code"),
        ("arch=compute_90,code=sm_80", "cannot be made"),
        ("arch=compute_90a,code=sm_100", "cannot be made"),
        ("arch=compute_100f,code=sm_120", "cannot be made"),
        ("native", "needs a GPU"),
    ] {
        let error = resolve(text).unwrap_err();
        assert!(error.problem().contains(expected), "{text}: {error}");
    }
    let cuda_12 = Support { cuda: (12, 4), numbers: [53, 60].into() };
    assert!(cuda_12.check(Sm::plain(53)).unwrap_err().problem().contains("NCCL does not support"));
}

#[test]
fn fp8_multimem_is_built_for_the_sm_100_family_alone() {
    let multimem = |text, cuda| {
        let (archs, gpus) = resolve(text).unwrap().fp8_multimem(cuda);
        let gencode = archs.gencode();
        (gencode.join(" "), gpus)
    };
    assert_eq!(multimem("90 compute_100 120", (13, 0)), (String::new(), vec![]));
    assert_eq!(multimem("90 100 103", (13, 0)), ("arch=compute_100f,code=sm_100f".into(), vec![100, 103]));
    assert_eq!(multimem("103", (13, 0)), ("arch=compute_100f,code=sm_103".into(), vec![103]));
    assert_eq!(multimem("100", (12, 8)), ("arch=compute_100a,code=sm_100a".into(), vec![100]));
}

#[test]
fn the_guard_gets_images_in_the_drivers_order() {
    let rows = resolve("8.0+PTX 86 90a").unwrap().guard_rows();
    assert_eq!(rows, [[90, 90, 90], [86, 89, 86], [80, 89, 80], [80, 9999, 80]]);
}

#[test]
fn any_text_is_refused_or_prints_as_it_parses() {
    let pieces = [
        "90",
        "8",
        "10",
        "0",
        ".",
        "a",
        "f",
        " ",
        " ",
        ",",
        ";",
        "sm_",
        "compute_",
        "+PTX",
        "-real",
        "-virtual",
        "arch=compute_80,code=",
        "-gencode=",
        "ada",
        "[",
        "\u{e9}",
        "99999999999",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(1..6)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        if let Ok(list) = ArchList::parse(&text, Dialect::Ours) {
            let printed = Archs(list.images.clone()).to_string();
            assert_eq!(ArchList::parse(&printed, Dialect::Ours), Ok(list), "{text}");
            parsed += 1;
        }
    }
    assert!(parsed > 500);
}
