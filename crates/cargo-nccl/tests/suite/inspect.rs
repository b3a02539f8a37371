//! `inspect` and `doctor --for`, on a build wherever it has gone, and on NVIDIA's.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{fork::Fork, support::*};

fn inspect(path: impl AsRef<Path>) -> Value {
    cli(&["inspect", "--json"]).arg(path.as_ref()).json()
}

#[test]
fn the_manuals_line_installs_the_wheel_that_it_names_and_each_form_of_a_build_has_one_id() {
    let manual = fs::read_to_string(repository().join("docs/deployment.md")).unwrap();
    let install = manual.lines().find(|line| line.starts_with("pip install --no-deps")).unwrap();
    let fork = Fork::miniature();
    let builds = ["first", "second"].map(|word| {
        fork.build().arg("--label=site").env("CXXFLAGS", format!("-DWORD='\"{word}\"'")).succeeds();
        let (wheel, id) = (
            pack(&fork.path("out"), &fork.path("wheels"), &["--wheel"]),
            fork.manifest()["build_id"].clone(),
        );
        for form in
            [fork.library(), wheel.clone().into(), pack(&fork.path("out"), &fork.path("."), &[]).into()]
        {
            assert!(id.is_string() && inspect(form)["build_id"] == id);
        }
        (wheel, id)
    });
    assert_ne!(builds[0].1, builds[1].1);

    command("python3").args(["-m", "venv", "--without-pip"]).arg(fork.path("env")).succeeds();
    let script = format!("pip() {{ python3 -m pip --python env/bin/python \"$@\" --no-index; }}; {install}");
    for (wheel, id) in [&builds[0], &builds[1], &builds[0]] {
        command("sh").current_dir(fork.path("")).args(["-ec", &script]).env("wheel", wheel).succeeds();
        assert_eq!(&inspect(fork.path("env"))["build_id"], id);
    }
    let found = command("find").arg(fork.path("env/lib")).args(["-path", "*/nvidia/nccl"]).succeeds();
    for path in [Path::new(found.trim()), &fork.path("env/bin/python")] {
        assert_eq!(inspect(path)["problems"], json!([]));
    }
    write(&Path::new(found.trim()).join("include/nccl.h"), "changed");
    cli(&["inspect"]).arg(fork.path("env")).fails_with(&[
        "damaged",
        "include/nccl.h",
        "install the wheel again",
    ]);
}

#[test]
fn nvidias_library_is_described_with_its_known_faults_and_ours_has_only_those_with_no_fix() {
    let (site, folder) = (test_tool("nccl-wheel"), scratch());
    let wheel = folder.path().join("nvidia_nccl_cu13.whl");
    let store =
        "import sys, zipfile\nwith zipfile.ZipFile(sys.argv[1], 'w') as wheel: wheel.write(sys.argv[2])";
    command("python3")
        .current_dir(&site)
        .args(["-c", store])
        .arg(&wheel)
        .arg("nvidia/nccl/lib/libnccl.so.2")
        .succeeds();
    let fault =
        "before the kernel that writes it has ended (mended by NCCL 2.30.7, and by nccl-src's fix 0013)";
    for path in [&site, &wheel] {
        contains_all(&cli(&["inspect"]).arg(path).succeeds(), &["2.29.7+cuda13", fault]);
    }
    contains_all(
        &cli(&["doctor", "--for"]).arg(&site).args(SMOKE).succeeds(),
        &["note     installed NCCL", fault],
    );

    let ours = inspect(smoke())["known_faults"].as_array().unwrap().clone();
    assert!(ours.len() == 5 && ours.iter().all(|fault| fault["fix"].is_null()), "{ours:?}");
}

#[test]
fn the_faults_of_other_releases_are_listed_and_those_of_a_newer_one_are_not_known() {
    let fixes = |faults: &Value| {
        Vec::from_iter(faults.as_array().unwrap().iter().filter_map(|it| it["fix"].as_str())).join(" ")
    };
    let (older, newer) = (inspect(test_tool("nccl-wheel-2.27.7")), inspect(test_tool("nccl-wheel-2.32.3")));
    contains_all(&fixes(&older["known_faults"]), &["0014", "0025"]);
    assert_eq!((&older["possible_faults"], &newer["known_faults"]), (&Value::Null, &json!([])));
    contains_all(&fixes(&newer["possible_faults"]), &["0009", "0021"]);
    contains_all(
        &cli(&["inspect"]).arg(test_tool("nccl-wheel-2.32.3")).succeeds(),
        &["not known for a release after"],
    );
}

#[test]
fn a_library_that_was_cut_short_is_damaged() {
    let folder = scratch();
    for name in ["libnccl.so", "libnccl_static.a"] {
        let (whole, cut) = (smoke().join("lib").join(name), folder.path().join(name));
        let bytes = fs::read(&whole).unwrap();
        cli(&["inspect"]).arg(whole).succeeds();
        for length in [bytes.len() / 2, bytes.len() - 10] {
            write(&cut, &bytes[..length]);
            cli(&["inspect"]).arg(&cut).fails_with(&["is damaged"]);
        }
    }
}

#[test]
fn a_wheels_tag_names_a_glibc_that_has_all_it_needs_or_promises_nothing() {
    let folder = scratch();
    let wheel = pack(smoke(), folder.path(), &["--wheel"]);
    let mut audit = command("python3");
    let printed = audit
        .args(["-m", "auditwheel", "show", &wheel])
        .env("PYTHONPATH", test_tool("auditwheel"))
        .succeeds();
    let tag = wheel.trim_end_matches(".whl").rsplit('-').next().unwrap();
    let words = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        tag.starts_with("manylinux_2_") && words.contains(&format!("platform tag: \"{tag}\"")),
        "{tag}\n{printed}"
    );

    let fork = Fork::miniature();
    fork.build().env("LDFLAGS", "-Wl,--no-as-needed -libverbs").succeeds();
    contains_all(&pack(&fork.path("out"), folder.path(), &["--wheel"]), &["-none-linux_"]);
}
