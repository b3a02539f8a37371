use super::{table::SETTINGS, *};

fn read_as(variables: &[(&str, &str)], given: &Given, in_build_script: bool) -> Settings {
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
    Settings::read(given, &variables, in_build_script)
}

fn read(variables: &[(&str, &str)]) -> Settings {
    read_as(variables, &Given::default(), false)
}

fn problem(variables: &[(&str, &str)]) -> String {
    read(variables).problems[0].1.to_string()
}

#[test]
fn every_setting_is_watched_and_the_search_path_is_not() {
    let watched = read_as(&[("PATH", "/bin"), ("PWD", "/project")], &Given::default(), true).watched;
    let unwatched: Vec<_> = SETTINGS.iter().filter(|setting| !watched.contains(setting.variable)).collect();
    assert!(unwatched.is_empty() && !watched.contains("PATH") && !watched.contains("PWD"), "{unwatched:?}");
}

#[test]
fn blank_is_unset_and_every_wrong_value_is_reported() {
    let settings =
        read(&[("NCCL_SRC_KERNELS", " "), ("NCCL_SRC_DEBUG_INFO", "TRUE"), ("NCCL_SRC_PORTABLE", "off")]);
    assert_eq!((settings.kernels, settings.debug_info, settings.portable), (None, true, false));
    let wrong = [
        "NCCL_SRC_DEBUG_INFO",
        "NCCL_SRC_CACHE_SIZE",
        "MAX_JOBS",
        "NCCL_SRC_BUILD_SYSTEM",
        "NCCL_SRC_OPTIONS",
    ];
    let problems = read(&wrong.map(|name| (name, "maybe"))).problems;
    assert!(
        wrong
            .iter()
            .all(|name| problems.iter().any(|p| p.1.problem().starts_with(&format!("{name}: `maybe`"))))
    );
}

#[test]
fn a_misspelt_setting_is_named_and_watched_so_that_its_warning_can_end() {
    let settings = read(&[
        ("NCCL_SRC_PATCH", "fix.patch"),
        ("NCCL_SRC_KERNELS", "llm"),
        ("NCCL_SRC_ARCH", ""),
        ("NCCL_DEBUG", "INFO"),
        ("NCCL_SRC_SITE", "lab"),
        ("NCCL_SRC_PASS_ENV", "NCCL_SRC_SITE"),
    ]);
    assert_eq!(
        settings.warnings,
        ["the variable NCCL_SRC_PATCH is no setting, and has no effect; did you mean NCCL_SRC_PATCHES?"]
    );
    assert!(settings.watched.contains("NCCL_SRC_PATCH"));
}

#[test]
fn sizes_parse_as_people_write_them() {
    let sizes = ["0", "12", "2k", "500M", "1.5 GB", "5GiB"].map(|text| values::parse_size(text).unwrap());
    assert_eq!(sizes, [0, 12, 2048, 500 << 20, 3 << 29, 5 << 30]);
    assert!(["", "big", "-1G", "5X", "nan"].iter().all(|text| values::parse_size(text).is_err()));
}

#[test]
fn in_a_build_script_a_variables_path_is_the_shells_and_a_setters_is_the_crates() {
    let variables = [("PWD", "/project"), ("HOME", "/home/u"), ("NCCL_SRC_PATCHES", "a/b:~/c")];
    let patches = |given: &Given| read_as(&variables, given, true).source.patches;
    assert_eq!(patches(&Given::default()), [Path::new("/project/a/b"), Path::new("/home/u/c")]);
    let given = Given { patches: vec!["patches/x".into()], ..Given::default() };
    assert_eq!(patches(&given), [std::env::current_dir().unwrap().join("patches/x")]);
}

#[test]
fn no_flag_is_dropped_and_quotes_still_work() {
    let flags = |variables: &[(&str, &str)]| read(variables).flags.user_cxx;
    assert_eq!(flags(&[("CXXFLAGS", "-DA #x -DB")]), ["-DA", "#x", "-DB"]);
    assert_eq!(
        flags(&[("CXXFLAGS", "-DA"), ("HOST_CXXFLAGS", "-DB"), ("CPPFLAGS", "-DC")]),
        ["-DC", "-DA", "-DB"]
    );
    assert_eq!(flags(&[("CXXFLAGS", r#"-DA='"b #c"' "-DD=e f""#)]), ["-DA=\"b #c\"", "-DD=e f"]);
    assert!(problem(&[("LDFLAGS", "-L'x")]).contains("LDFLAGS has a quote that is not closed"));
    let here = std::env::current_dir().unwrap().join("src").display().to_string();
    let expected = [&format!("-I{here}"), "-isystem", &here, "-include", "cstdint"];
    assert_eq!(flags(&[("CXXFLAGS", "-Isrc -isystem src -include cstdint")]), expected);
}

#[test]
fn the_compiler_may_have_a_cache_before_it_and_may_come_from_nvccs_variable() {
    let named = |variables: &[(&str, &str)]| {
        let tools = read(variables).tools;
        [tools.cxx_wrapper, tools.cxx].into_iter().flatten().map(|named| named.value).collect::<Vec<_>>()
    };
    assert_eq!(named(&[("CXX", "ccache g++")]), [Path::new("ccache"), Path::new("g++")]);
    assert_eq!(named(&[("NVCC_CCBIN", "clang++")]), [Path::new("clang++")]);
    assert_eq!(named(&[("NVCC_CCBIN", "clang++"), ("CXX", "g++"), ("HOST_CXX", "c++")]), [Path::new("c++")]);
    assert!(problem(&[("CXX", "g++ -m32")]).contains("without arguments"));
}

#[test]
fn each_tools_architecture_variable_keeps_its_meaning_and_its_turn() {
    let archs = |variables: &[(&str, &str)]| {
        let named = read(variables).archs.unwrap();
        (crate::model::archs::Archs(named.list.images).to_string(), named.overruled)
    };
    let variables = [
        ("NCCL_SRC_ARCHS", "75", "sm_75"),
        ("CUDAARCHS", "80-real;90", "sm_80 sm_90 compute_90"),
        ("CUDA_COMPUTE_CAP", "89", "sm_89"),
        ("TORCH_CUDA_ARCH_LIST", "7.5;Ampere", "sm_75 sm_80 sm_86 compute_86"),
        ("NVCC_GENCODE", "-gencode=arch=compute_100,code=sm_100", "sm_100"),
    ];
    for (first, (.., expected)) in variables.iter().enumerate() {
        let blank_before = variables.iter().enumerate().map(|(i, v)| (v.0, if i < first { "" } else { v.1 }));
        assert_eq!(archs(&blank_before.collect::<Vec<_>>()).0, *expected);
    }
    for flag in ["-arch=sm_80", "--gpu-architecture sm_80"] {
        assert_eq!(archs(&[("CUDAARCHS", "OFF"), ("NVCC_GENCODE", flag)]).0, "sm_80 compute_80");
    }
    assert_eq!(
        archs(&[("TORCH_CUDA_ARCH_LIST", "9.0"), ("NVCC_GENCODE", "-arch=sm_80")]).1,
        ["NVCC_GENCODE"]
    );
    let printed = problem(&[("CUDAARCHS", "7")]);
    assert!(printed.starts_with("CUDAARCHS") && printed.contains("set NCCL_SRC_ARCHS"), "{printed}");
}

#[test]
fn other_tools_job_limits_count_unless_jobs_are_given() {
    let cargo = ("NUM_JOBS", "8");
    let jobs =
        |variables: &[(&str, &str)], jobs| read_as(variables, &Given { jobs, ..Given::default() }, true).jobs;
    assert_eq!(jobs(&[cargo, ("MAX_JOBS", "3")], None), 3);
    assert_eq!(jobs(&[cargo, ("MAX_JOBS", "30"), ("CMAKE_BUILD_PARALLEL_LEVEL", "2")], None), 2);
    assert_eq!(jobs(&[cargo, ("MAX_JOBS", "3")], Some(5)), 5);
}

#[test]
fn tools_see_only_what_is_harmless_or_in_the_key() {
    let names =
        ["PATH", "SCCACHE_DIR", "OCG_FLAGS", "CPATH", "NIX_CFLAGS_COMPILE", "SITE_A", "SITE_B", "OTHER"];
    let variables = [&names.map(|name| (name, "x"))[..], &[("NCCL_SRC_PASS_ENV", "CPATH, SITE_*")]].concat();
    let environment = read(&variables).tools.environment;
    let keyed = ["CPATH", "NIX_CFLAGS_COMPILE", "SITE_A", "SITE_B"];
    assert!(environment.keyed.keys().eq(keyed), "{:?}", environment.keyed);
    assert_eq!(environment.visible.len(), keyed.len() + 2);
    let names =
        ["PATH", "SCCACHE_SERVER_PORT", "AWS_PROFILE", "MISE_GITHUB_TOKEN", "SCCACHE_REDIS", "https_proxy"];
    assert!(read(&names.map(|name| (name, "x"))).tools.environment.credentials().eq(&names[2..]));
    let passed = read(&[("NCCL_SRC_PASS_ENV", "SITE_TOKEN"), ("SITE_TOKEN", "x")]).tools.environment;
    assert_eq!((passed.visible.len(), passed.credentials().count()), (1, 0));
    assert!(problem(&[("NCCL_SRC_PASS_ENV", "ONLY_FUNCS")]).contains("names ONLY_FUNCS"));
    assert!(problem(&[("NCCL_SRC_PASS_ENV", "A=1")]).contains("not a variable's name"));
}

#[test]
fn options_are_words_and_stay_text() {
    let given = Given { options: vec!["TRACE=off".into()], ..Given::default() };
    let settings = read_as(
        &[("NCCL_SRC_OPTIONS", "TRACE=1, ASAN=ON"), ("RDMA_CORE", "1"), ("ASAN", "1")],
        &given,
        false,
    );
    assert_eq!(settings.options, [("ASAN".into(), "1".into()), ("TRACE".into(), "0".into())].into());
    assert_eq!(settings.stray_options, ["RDMA_CORE"]);
    assert!(problem(&[("NCCL_SRC_OPTIONS", "TRACE")]).contains("TRACE=1"));
    assert!(problem(&[("NCCL_SRC_OPTIONS", "TRACE=$(id)")]).contains("would act on"));
}

#[test]
fn needs_only_add() {
    let given = Given { needs: "all_reduce:max:i64".parse().ok(), ..Given::default() };
    let selection = |text| {
        read_as(&[("NCCL_SRC_KERNELS", text)], &given, true).selection().unwrap().map(|k| k.to_string())
    };
    assert_eq!(selection(""), None);
    assert_eq!(selection("smoke").unwrap(), "smoke all_reduce:max:i64");
    assert_eq!(selection("declared -nvls").unwrap(), "all_reduce:max:i64 -nvls");
    assert!(
        read(&[("NCCL_SRC_KERNELS", "declared")]).selection().unwrap_err().problem().contains("no crate")
    );
}

#[test]
fn a_variable_for_a_feature_or_a_flag_names_that() {
    for (name, advice) in
        [("STATIC", "the `static` feature"), ("RELEASE", "NCCL_SRC_VERSION?"), ("JOBS", "--jobs")]
    {
        let warnings = read(&[(&format!("NCCL_SRC_{name}"), "1")]).warnings;
        assert!(warnings[0].contains(advice), "{warnings:?}");
    }
}
