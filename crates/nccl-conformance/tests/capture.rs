//! A made-up driver and library stand in for a GPU here, so nothing can pass.

use std::process::Command;

#[test]
fn ranks_that_register_windows_in_a_capture_get_as_far_as_their_first_call() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so.1", "broken.so"] {
        let mut compile = Command::new("cc");
        compile.args([
            "-shared",
            "-fPIC",
            "-w",
            "-DGPUS=1",
            "-DALL_REDUCE=",
            "../cargo-nccl/tests/fixtures/broken_gpu.c",
        ]);
        assert!(compile.arg("-o").arg(folder.path().join(name)).status().unwrap().success());
    }
    let mut check = Command::new(env!("CARGO_BIN_EXE_nccl-conformance"));
    check.args(["--only=capture", "--library"]).arg(folder.path().join("broken.so"));
    let paths =
        format!("{}:{}", folder.path().display(), std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let printed = String::from_utf8(check.env("LD_LIBRARY_PATH", paths).output().unwrap().stdout).unwrap();
    assert!(
        printed.contains("capture: ranks 0 and 1 in all_reduce") && printed.contains("wrong result"),
        "{printed}"
    );
}
