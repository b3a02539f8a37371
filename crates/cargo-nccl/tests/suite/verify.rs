//! `verify`'s answers when something is missing or broken. A made-up driver and library stand in for a GPU
//! here, so nothing can pass. ci/gpu runs it on real ones.

use std::process::Command;

use crate::support::*;

struct Machine(tempfile::TempDir);

impl Machine {
    /// `all_reduce` is the body of that function.
    fn new(gpus: u32, all_reduce: &str) -> Self {
        let folder = scratch();
        let source = repository().join("crates/cargo-nccl/tests/fixtures/broken_gpu.c");
        for name in ["libcuda.so.1", "libnccl.so.2"] {
            let mut compile = command("cc");
            compile.args([
                "-shared",
                "-fPIC",
                "-w",
                &format!("-DGPUS={gpus}"),
                &format!("-DALL_REDUCE={all_reduce}"),
            ]);
            compile.arg(&source).arg("-o").arg(folder.path().join(name)).succeeds();
        }
        Self(folder)
    }

    fn verify(&self) -> Command {
        let mut verify = cli(&["verify", "--timeout=2"]);
        verify.arg(self.0.path()).env("LD_LIBRARY_PATH", self.0.path());
        verify
    }
}

#[test]
fn with_no_gpu_it_is_skipped_and_never_passed() {
    let machine = Machine::new(0, "");
    let output = machine.verify().output().unwrap();
    assert_eq!(output.status.code(), Some(77));
    contains_all(&String::from_utf8_lossy(&output.stdout), &["skipped: no GPU"]);
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&machine.verify().arg("--json").outcome().1).unwrap()["passed"],
        false
    );
    machine.verify().arg("--against=nowhere").fails_with(&["there is no libnccl.so.2 at nowhere"]);
}

#[test]
fn a_wrong_result_a_crash_and_a_hang_fail_and_name_the_rank() {
    for (all_reduce, expected) in [
        ("", &["in all_reduce:sum:i8 of", "wrong result: element 0"][..]),
        ("if (rank == 1) abort(); pause();", &["crash (signal: 6", "rank 1 in all_reduce"]),
        ("pause();", &["hang: no progress for 2 s: rank 0 in", "; rank 1 in"]),
    ] {
        let output = Machine::new(2, all_reduce).verify().arg("--json").output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &report["passed"]), (Some(1), &false.into()));
        contains_all(report["runs"][0]["reason"].as_str().unwrap(), expected);
        assert!(report["runs"].as_array().unwrap().iter().all(|run| run["status"] != "passed"));
        assert_eq!(
            (&report["ran"]["transports"], &report["not_run"]["protocols"][1]),
            (&serde_json::json!([]), &"LL128".into())
        );
    }
}

#[test]
fn a_failure_names_the_kernel_of_its_call_and_the_report_counts_it_as_run() {
    let logs = r#"char path[999]; sprintf(path, "%.*s%d", (int)strlen(getenv("NCCL_DEBUG_FILE")) - 2, getenv("NCCL_DEBUG_FILE"), getpid());
        FILE* log = fopen(path, "a"); fputs("AllReduce [Symmetric]: 4 Bytes -> Kernel AllReduce_Broken\n", log); fclose(log);
        if (rank == 1) pause();"#;
    let said = Machine::new(2, &logs.replace('\n', " ")).verify().outcome().1;
    contains_all(
        &said,
        &["by the kernel AllReduce_Broken: wrong result", "symmetric kernels that ran: AllReduce_Broken"],
    );
}
