//! What goes to a fleet: debug files, the bill of materials, and the wheel in a project that uv manages.

use std::{fs, path::Path};

use serde_json::Value;

use crate::{fork::Fork, support::*};

#[test]
fn debuggers_reach_the_source_from_split_debug_files_when_the_work_folder_is_gone() {
    let fork = Fork::miniature();
    command("tar").arg("czf").arg(fork.path("fork.tgz")).arg("-C").arg(&fork.source).arg(".").succeeds();
    let run = |arguments: &[&str]| {
        let mut run = cli(arguments);
        run.current_dir(fork.path(""));
        run
    };
    run(&["build", "--arch=90", "--archive=fork.tgz", "--debug-info", "--cache=off", "--prefix=out"])
        .succeeds();
    let packed = run(&["pack", "out", "--split-debug", "--json"]).json();
    for folder in [&fork.source, &fork.path("out")] {
        fs::remove_dir_all(folder).unwrap();
    }
    let (bundle, debug) = (packed["path"].as_str().unwrap(), packed["debug_path"].as_str().unwrap());
    contains_all(&run(&["inspect", bundle]).succeeds(), &["stripped       lib/libnccl.so.2.29.7"]);
    let script = r#"
        mkdir node debug; tar xf "$1" -C node --strip-components=1; tar xf "$2" -C debug
        if readelf -S node/lib/libnccl.so | grep debug_info || test -e node/share/nccl-src/source; then exit 1; fi
        mount --bind debug/usr/lib/debug /usr/lib/debug; mount --bind debug/usr/src /usr/src
        addr2line -e node/lib/libnccl.so "$(nm -D node/lib/libnccl.so | awk '/ncclWord/ { print $1 }')"
        gdb -nx -batch -ex 'list ncclWord' node/lib/libnccl.so"#;
    let printed = isolated(script).current_dir(fork.path("")).args([bundle, debug]).succeeds();
    contains_all(&printed, &["/usr/src/debug/nccl-2.29.7/src/probe.cc:6", "return \"word:\" WORD;"]);
    cli(&["pack", "--split-debug", "--output"])
        .arg(fork.path("none"))
        .arg(smoke())
        .fails_with(&["no debug info", "--debug-info"]);
}

#[test]
fn pack_names_each_file_that_it_leaves_out() {
    let folder = scratch();
    let prefix = folder.path().join("nccl");
    copy(smoke(), &prefix);
    write(&prefix.join("lib/libsite.so"), "the user's");
    for (arguments, lister) in [(&[][..], "tarfile"), (&["--wheel"], "zipfile")] {
        let (_, packed, printed) =
            cli(&["pack", "--output"]).args([folder.path(), &prefix]).args(arguments).outcome();
        let listed = command("python3").args(["-m", lister, "-l", packed.trim()]).succeeds();
        for name in hashes(&prefix).keys().map(|name| name[2..].trim_start_matches("share/doc/nccl/")) {
            let is_for_linking = ["lib/cmake/", "lib/pkgconfig/", "lib/libnccl.so."]
                .iter()
                .any(|start| name.starts_with(start));
            assert_ne!(
                is_for_linking || listed.contains(&format!("/{name} ")),
                printed.contains(&format!(" {name}")),
                "{name}\n{printed}"
            );
        }
        contains_all(&listed, &["share/nccl-src/sbom.cdx.json"]);
    }
}

#[test]
fn the_bill_of_materials_is_valid_and_has_the_source_patches_licences_and_tools() {
    let path = smoke().join("share/nccl-src/sbom.cdx.json");
    let script = "import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
validator, text = JsonStrictValidator(SchemaVersion.V1_5), open(sys.argv[1]).read()
print(validator.validate_str(text), validator.validate_str(text.replace('SHA-256', 'SHA-0')) is None)";
    let mut validate = command("python3");
    assert_eq!(
        validate.args(["-c", script]).arg(&path).env("PYTHONPATH", test_tool("cyclonedx")).succeeds(),
        "None False\n"
    );
    let (text, plan) =
        (fs::read_to_string(path).unwrap(), &cli(&["inspect", "--json"]).arg(smoke()).json()["plan"]);
    contains_all(&text, &[SHA256, "Apache-2.0", "BSD-3-Clause", &hashes(smoke())["./lib/libnccl.so.2.29.7"]]);
    let patches = plan["patches"].as_array().unwrap().iter().map(|patch| &patch["sha256"]);
    let facts: Vec<_> =
        patches.chain([&plan["cuda_version"], &plan["host_compiler"]]).filter_map(Value::as_str).collect();
    assert!(facts.len() > 2);
    contains_all(&text, &facts);
}

/// A wheel with one file, which stands in for PyTorch's or NVIDIA's.
fn write_wheel(folder: &Path, (name, version): (&str, &str), file: &str, requires: &str) {
    let (tree, info) = (scratch(), format!("{name}-{version}.dist-info"));
    write(&tree.path().join(file), "# A stand-in.\n");
    write(
        &tree.path().join(&info).join("METADATA"),
        format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"),
    );
    write(
        &tree.path().join(&info).join("WHEEL"),
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    write(
        &tree.path().join(&info).join("RECORD"),
        format!("{file},,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n"),
    );
    fs::create_dir_all(folder).unwrap();
    let mut zip = command("python3");
    zip.current_dir(tree.path())
        .args(["-m", "zipfile", "-c"])
        .arg(folder.join(format!("{name}-{version}-py3-none-any.whl")));
    zip.args([file.split('/').next().unwrap(), &info]).succeeds();
}

#[test]
fn the_manuals_lines_keep_our_wheel_through_uv_sync_and_uv_run() {
    let manual = fs::read_to_string(repository().join("docs/deployment.md")).unwrap();
    let lines =
        manual.split("```sh\n").find(|block| block.contains("uv add")).unwrap().split("```").next().unwrap();
    let setting = manual.split('`').find(|code| code.starts_with("override-dependencies")).unwrap();
    assert_uv_keeps_our_wheel("2.29.7", "", lines);
    assert_uv_keeps_our_wheel("2.30.7", setting, lines);
}

/// Runs `lines` in a project whose PyTorch pins the release `pinned`, with `setting` under `[tool.uv]`.
fn assert_uv_keeps_our_wheel(pinned: &str, setting: &str, lines: &str) {
    let folder = scratch();
    let (index, project) = (folder.path().join("index"), folder.path().join("project"));
    write_wheel(
        &index,
        ("torch", "2.12.0"),
        "torch.py",
        &format!("Requires-Dist: nvidia-nccl-cu13=={pinned}; sys_platform == 'linux'\n"),
    );
    write_wheel(&index, ("nvidia_nccl_cu13", pinned), "nvidia/nccl/lib/libnccl.so.2", "");
    let text =
        "[project]\nname = 'train'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['torch']\n";
    write(
        &project.join("pyproject.toml"),
        format!("{text}[tool.uv]\nno-index = true\nfind-links = [{index:?}]\n{setting}\n"),
    );
    copy(smoke(), &project.join("nccl"));
    let script = format!(
        r#"cargo() {{ "$CLI" "$@"; }}
        is_ours() {{ cmp -s nccl/lib/libnccl.so.2 .venv/lib/python*/site-packages/nvidia/nccl/lib/libnccl.so.2; }}
        uv sync; is_ours && exit 1
        {lines}
        uv sync; is_ours; uv run python -c 'import torch'; is_ours
        rm -r .venv; uv sync --locked; is_ours"#
    );
    let path = format!("{}:{}", test_tool("uv/bin").display(), std::env::var("PATH").unwrap());
    let mut shell = command("sh");
    shell
        .current_dir(project)
        .args(["-exc", &script])
        .env("PATH", path)
        .env("CLI", CLI)
        .env("UV_OFFLINE", "1");
    shell.env("UV_CACHE_DIR", folder.path().join("cache")).succeeds();
}

#[test]
fn the_wheel_of_a_plain_prefix_is_packed_with_no_warning() {
    let fork = crate::fork::Fork::miniature();
    fork.build().succeeds();
    let log = cli(&["pack", "--wheel", "out"]).current_dir(fork.path("")).log();
    assert!(!log.contains("warning"), "{log}");
}
