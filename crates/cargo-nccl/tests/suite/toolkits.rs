//! Other people's CUDA code builds through `env` alone, and we build with a toolkit that lies in pieces.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use crate::{fork::Fork, support::*};

/// A shell in `folder` that has run `env`, and knows of no toolkit otherwise.
pub fn after_env(prefix: &Path, folder: &Path, script: &str) -> Command {
    let mut shell = command("sh");
    shell.current_dir(folder).args(["-ec", &format!("eval \"$(\"$1\" env \"$2\")\"; {script}"), "sh", CLI]);
    shell.arg(prefix).env("EXAMPLES", repository().join("examples"));
    shell
}

#[test]
fn c_cuda_a_makefile_and_cmake_build_through_env_alone() {
    let folder = scratch();
    copy(&repository().join("examples/cuda"), &folder.path().join("project"));
    let script = r#"
        cc "$EXAMPLES/c/version.c" -lnccl && ./a.out
        cd project
        nvcc main.cu -lnccl && ./a.out
        make >&2 && readelf -d main | grep -q libcudart.so && ./main
        "$CMAKE" -B build >&2 && "$CMAKE" --build build >&2 && build/main"#;
    assert_eq!(
        after_env(smoke(), folder.path(), script).env("CMAKE", found("CMake")).succeeds(),
        "NCCL 22907\n".repeat(4)
    );
    let manual = fs::read_to_string(repository().join("docs/integration.md")).unwrap();
    contains_all(&manual, &[&fs::read_to_string(folder.path().join("project/CMakeLists.txt")).unwrap()]);
}

#[test]
fn env_changes_no_key_and_hides_no_library_of_a_framework() {
    let folder = scratch();
    let plan = after_env(smoke(), folder.path(), r#""$1" plan --json --arch=90 --kernels=smoke"#).json();
    assert_eq!(plan["key"], cli(&["plan", "--json"]).args(SMOKE).json()["key"]);

    let changes = cli(&["env", "--json"]).arg(smoke()).json();
    let runtime = fs::read_dir(changes["append"]["LD_LIBRARY_PATH"].as_str().unwrap()).unwrap();
    let names: Vec<_> = runtime.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert!(!names.is_empty() && names.iter().all(|name| name.starts_with("libcudart.so")), "{names:?}");
    assert_eq!(changes["set"]["EP_NCCL_ROOT_DIR"], smoke().to_str().unwrap());
    assert!(Path::new(changes["set"]["SGLANG_NCCL_SO_PATH"].as_str().unwrap()).is_file());
    // An earlier `env` named the toolkit's own folder, which other tools cannot use.
    let again = cli(&["env", "--json"]).arg(smoke()).env("CUDA_HOME", cuda_root()).json();
    let home = again["set"]["CUDA_HOME"].as_str().map_or(cuda_root(), Into::into);
    assert!(home.join("lib64/libcudart.so").is_file());
}

#[test]
fn nccl_home_is_left_unset_where_nccl4py_would_take_a_bitcode_that_lacks_its_functions() {
    let site = scratch();
    write(&site.path().join("nccl/__init__.py"), "");
    for (function, is_set) in [("ncclCoopSize", true), ("ncclOfALaterRelease", false)] {
        write(
            &site.path().join("nccl/core/device/cute/ir.py"),
            format!("@cute.extern(name=\"{function}\")\n"),
        );
        let (_, printed, messages) = cli(&["env"]).arg(smoke()).env("PYTHONPATH", site.path()).outcome();
        assert_eq!(
            (printed.contains("export NCCL_HOME="), messages.contains(function)),
            (is_set, !is_set),
            "{messages}"
        );
    }
}

#[test]
fn a_toolkit_in_pieces_builds_once_its_headers_and_libraries_are_named() {
    let (fork, root) = (Fork::miniature(), cuda_root());
    // As Nix has it: nvcc with its own headers, and the runtime elsewhere.
    fs::create_dir_all(fork.path("nvcc/include")).unwrap();
    copy(&root.join("bin"), &fork.path("nvcc/bin"));
    symlink(root.join("nvvm"), fork.path("nvcc/nvvm")).unwrap();
    symlink(planned("cuda_include").join("crt"), fork.path("nvcc/include/crt")).unwrap();
    let lib = ["lib64", "lib"].map(|name| root.join(name)).into_iter().find(|path| path.exists()).unwrap();
    let build = || {
        let mut build = fork.build();
        build.env("NVCC", fork.path("nvcc/bin/nvcc"));
        build
    };
    build().fails_with(&["no cuda_runtime.h", "CUDA_INC"]);
    build().env("CUDA_INC", planned("cuda_include")).fails_with(&["no libcudart_static.a", "CUDA_LIB"]);
    build().env("CUDA_INC", "/usr").fails_with(&["CUDA_INC is /usr, which has no cuda_runtime.h"]);
    build().env("CUDA_INC", planned("cuda_include")).env("CUDA_LIB", lib).succeeds();
    assert_eq!(
        (fork.word(), architectures(&fork.library())),
        ("plain".to_owned(), vec!["sm_90.cubin".to_owned()])
    );
}

#[test]
fn env_names_the_toolkit_to_rusts_cuda_crates_and_the_header_to_vllm() {
    let script = r#"test -e "$CUDA_PATH/include/cuda.h"; test -e "$CUDA_LIBRARY_PATH/lib64/libcudart.so"
        cmp "$VLLM_NCCL_INCLUDE_PATH/nccl.h" "$2/include/nccl.h""#;
    after_env(smoke(), smoke(), script).succeeds();
}
