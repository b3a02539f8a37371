//! `verify`'s answers when something is missing or broken. A made-up driver and library stand in for a GPU
//! here, so nothing can pass. ci/gpu runs it on real ones.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
};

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
    let installed = machine.0.path().join("env/lib/python3.12/site-packages/nvidia/nccl/lib");
    write(&installed.join("libnccl.so.2"), fs::read(machine.0.path().join("libnccl.so.2")).unwrap());
    assert_eq!(
        machine.verify().arg("--against").arg(machine.0.path().join("env")).status().unwrap().code(),
        Some(77)
    );
    machine.verify().arg("--against=nowhere").fails_with(&["there is no libnccl.so.2 at nowhere"]);
}

#[test]
fn a_wrong_result_a_crash_and_a_hang_fail_and_name_the_rank() {
    for (all_reduce, expected) in [
        ("", &["in all_reduce:sum:i8 of", "wrong result: element 0"][..]),
        ("if (rank == 1) abort(); pause();", &["crash (signal: 6", "rank 1 in all_reduce"]),
        ("pause();", &["hang: no progress for 2 s: ranks 0 and 1 in all_reduce"]),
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
    let logs = r#"FILE* log = fopen(getenv("NCCL_DEBUG_FILE"), "w"); fputs("AllReduce [Symmetric]: 4 Bytes -> Kernel AllReduce_Broken\n", log); fclose(log);
        if (rank == 1) pause();"#;
    let printed = Machine::new(2, &logs.replace('\n', " ")).verify().outcome().1;
    contains_all(
        &printed,
        &["by the kernel AllReduce_Broken: wrong result", "symmetric kernels that ran: AllReduce_Broken"],
    );
}

#[test]
fn a_gpu_that_another_process_holds_alone_is_skipped() {
    let output = Machine::new(1, "").verify().env("EXCLUSIVE", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(77));
    assert!(
        String::from_utf8_lossy(&output.stdout)
            .ends_with("skipped: the GPU's compute mode admits no further process\n")
    );
}

#[test]
fn choices_in_nccl_conf_or_the_environment_do_not_reach_a_run_and_are_listed() {
    let machine = Machine::new(
        2,
        r#"if (getenv("NCCL_ALGO") || getenv("NCCL_COMM_ID") || getenv("NCCL_GRAPH_FILE")) abort()"#,
    );
    let users = [("CONF_ALGO", "Tree"), ("NCCL_COMM_ID", "127.0.0.1:1"), ("NCCL_GRAPH_FILE", "graph.xml")];
    let printed = machine.verify().envs(users).outcome().1;
    contains_all(&printed, &["wrong result", "set aside: NCCL_ALGO, NCCL_COMM_ID, NCCL_GRAPH_FILE"]);
    assert!(!printed.contains("crash"), "{printed}");
}

#[test]
fn a_filter_that_would_drop_something_is_refused() {
    let machine = Machine::new(2, "");
    machine.verify().arg("--only=Tre3").fails_with(&["no run here has `Tre3` in its name"]);
    machine
        .verify()
        .args(["--only=Tree", "--against"])
        .arg(machine.0.path())
        .fails_with(&["leaves out the timing"]);
}

/// Starts a rank of a job of four on each machine that is there, and returns what each said and its status.
fn job(machines: [Option<&Machine>; 4]) -> Vec<(String, Option<i32>)> {
    job_with(machines, [("RANK", "3"), ("WORLD_SIZE", "4")])
}

/// The last rank is told `of_last`.
fn job_with(machines: [Option<&Machine>; 4], of_last: [(&str, &str); 2]) -> Vec<(String, Option<i32>)> {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let start = |(rank, machine): (usize, Option<&Machine>)| {
        let mut verify = machine?.verify();
        verify
            .args(["--ranks-from-env", &format!("--meet-at={address}")])
            .env("NCCL_SOCKET_IFNAME", "of-the-site");
        verify.env("WORLD_SIZE", "4").envs(["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string())));
        verify.envs(of_last.into_iter().filter(|_| rank == 3));
        let child = verify.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A stranger comes first, and says nothing.
        let stranger =
            (rank == 0).then(|| std::iter::repeat_with(|| TcpStream::connect(address)).find_map(Result::ok));
        Some((child, stranger))
    };
    let ranks: Vec<(Child, _)> = machines.into_iter().enumerate().filter_map(start).collect();
    let outputs = ranks.into_iter().map(|(child, _stranger)| child.wait_with_output().unwrap());
    outputs
        .map(|output| {
            (String::from_utf8([output.stderr, output.stdout].concat()).unwrap(), output.status.code())
        })
        .collect()
}

#[test]
fn in_a_job_rank_0_names_the_rank_that_is_wrong_dead_or_frozen() {
    for (fault, expected) in [
        ("", ["FAILED: the job's network, NCCL's own choices: rank 2 (", "wrong result"]),
        ("raise(SIGKILL)", ["crash (signal: 9 (SIGKILL)): rank 2 (", "in all_reduce"]),
        ("kill(getppid(), SIGKILL), pause()", ["lost: rank 2 (", "its process ended"]),
        ("kill(getppid(), SIGSTOP), sleep(3), kill(getppid(), SIGCONT)", ["lost: rank 2 (", "it was silent"]),
    ] {
        let has_sites_network =
            r#"!strcmp(getenv("NCCL_SOCKET_IFNAME"), "of-the-site") && !getenv("NCCL_HOSTID")"#;
        let machine =
            Machine::new(4, &format!("if (rank == 2 && {has_sites_network}) {fault}; else pause()"));
        let ranks = job([Some(&machine); 4]);
        contains_all(&ranks[0].0, &expected);
        contains_all(&ranks[0].0, &["4 ranks on 4 GPU(s)"]);
        assert_eq!(
            (ranks[0].1, &ranks[1], &ranks[3]),
            (Some(1), &(String::new(), Some(1)), &(String::new(), Some(1)))
        );
    }
}

#[test]
fn in_a_job_a_rank_that_is_there_twice_or_has_another_size_is_the_cause_that_all_give() {
    let machine = Machine::new(4, "");
    for (rank, size, cause) in [("2", "4", "they are rank 2"), ("3", "5", "told that there are 5 ranks")] {
        for (printed, status) in job_with([Some(&machine); 4], [("RANK", rank), ("WORLD_SIZE", size)]) {
            assert!(printed.contains(cause) && status == Some(1), "{printed}");
        }
    }
}

#[test]
fn one_rank_is_checked_too() {
    let (passed, report, _) = Machine::new(1, "").verify().arg("--only=one rank").outcome();
    assert!(!passed);
    contains_all(&report, &["FAILED: one rank, counts near", "the output was never written"]);
}

#[test]
fn in_a_job_a_rank_that_never_comes_or_has_another_library_or_no_gpu_is_named() {
    let machines = [Machine::new(4, ""), Machine::new(4, "getpid()"), Machine::new(0, "")];
    let [usual, other, without_gpu] = machines.each_ref().map(Some);
    let all_say = |machines, expected: &str| {
        job(machines).iter().for_each(|(printed, status)| {
            assert!(printed.contains(expected) && *status == Some(1), "{printed}")
        });
    };
    all_say([usual, None, usual, None], "ranks 1 and 3 did not come to 127.0.0.1:");
    all_say([None, usual, None, None], "rank 1: rank 0 did not come to 127.0.0.1:");
    all_say([usual, usual, usual, without_gpu], "there is no GPU for rank 3 (");
    assert!(job([without_gpu; 4]).iter().all(|(_, status)| *status == Some(77)));
    contains_all(&job([usual, usual, other, usual])[0].0, &["FAILED: the library of rank 2 ("]);
    contains_all(&job([other, usual, usual, usual])[0].0, &["FAILED: the library of rank 0 ("]);
    machines[0]
        .verify()
        .arg("--ranks-from-env")
        .fails_with(&["no launcher has set", "srun, mpirun or torchrun"]);
}
