//! `trace`, with scripts in place of programs that use a GPU. ci/gpu traces real ones.

use std::process::Stdio;

use crate::support::*;

fn call(name: &str, data_type: u32, op: u32) -> String {
    format!(
        "node1:41:41 [0] NCCL INFO {name}: opCount 5 sendbuff 0x7f00 recvbuff 0x7f00 count 12 datatype {data_type} op {op} root 0 comm 0x3f [nranks=2] stream 0x46"
    )
}

#[test]
fn a_commands_children_are_traced_and_its_output_and_status_are_kept() {
    let script = format!(
        r#"log() {{ echo "$2" >> "$(echo "$NCCL_DEBUG_FILE" | sed "s/%h/node/; s/%p/$1/")"; }}
        [ "$NCCL_DEBUG $NCCL_DEBUG_SUBSYS" = "INFO COLL" ] || exit 9
        log 1 '{}'; (log 2 '{}'; log 2 'x NCCL WARN careful'); echo printed; exit $0"#,
        call("AllReduce", 2, 0),
        call("Broadcast", 0, 0)
    );
    for status in [0, 3] {
        let output = cli(&["trace", "--", "sh", "-c", &script, &status.to_string()])
            .env("NVCC", "/nowhere")
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(status), &b"all_reduce:sum:i32 broadcast\n"[..])
        );
        let expected = [
            "printed",
            "NCCL WARN careful",
            "1 all_reduce:sum:i32",
            "of 673 device functions",
            "only the paths that ran",
        ];
        contains_all(&String::from_utf8_lossy(&output.stderr), &expected);
    }
    cli(&["trace", "--", "true"]).fails_with(&["no NCCL call", "NCCL_DEBUG_SUBSYS=COLL"]);
    cli(&["trace", "--", "./nowhere"]).fails_with(&["cannot run ./nowhere"]);
}

#[test]
fn several_logs_give_one_selection_that_plan_takes() {
    let folder = scratch();
    write(
        &folder.path().join("a.log"),
        format!("[rank0]: {}\n{}\n", call("AllReduce", 9, 4), call("ReduceScatter", 7, 77)),
    );
    write(
        &folder.path().join("b.log"),
        format!("{}\r\n{}", call("AllReduce", 9, 4), &call("Reduce", 11, 0)[..100]),
    );
    let traced = cli(&["trace", "--json", "--log", "a.log", "b.log"]).current_dir(folder.path()).json();
    assert_eq!(
        traced["calls"],
        serde_json::json!({ "all_reduce:avg:bf16": 2, "reduce_scatter:premul_sum:f32": 1 })
    );
    let plan = cli(&["plan", "--json", "--arch=90", "--kernels", traced["kernels"].as_str().unwrap()]).json();
    assert_eq!(
        (&plan["kernels"], &plan["device_functions"]),
        (&traced["kernels"], &traced["device_functions"])
    );
    cli(&["trace", "--log", "missing.log"]).fails_with(&["missing.log"]);
}

#[test]
fn packed_logs_and_trace_lines_count_and_what_does_not_is_named() {
    let folder = scratch();
    let traced =
        "n1:7:7 NCCL CALL ncclAllReduce(7f00,7f00,8,7,0,0,0x3f,0x46)\nn1:7:7 NCCL CALL ncclGroupStart()\n";
    let odd = [call("AllReduce", 7, 0).replace("datatype", "dtype"), call("AllToAllv", 7, 0)].join("\n");
    for (name, text) in
        [("a", call("Reduce", 2, 0)), ("b", traced.into()), ("c", odd), ("empty", "loss 0.3".into())]
    {
        write(&folder.path().join(name), text);
    }
    command("gzip").arg(folder.path().join("a")).succeeds();
    let (_, kernels, printed) =
        cli(&["trace", "--log", "a.gz", "b", "c", "empty"]).current_dir(folder.path()).outcome();
    assert_eq!(kernels, "all_reduce:sum:f32 reduce:sum:i32\n");
    let expected = [
        "empty has no NCCL call",
        "1 line(s) name a call but cannot be read",
        "dtype 7",
        "AllToAllv, which is unknown",
    ];
    contains_all(&printed, &expected);
    assert!(!printed.contains("a.gz has") && !printed.contains("b has"), "{printed}");
}

#[test]
fn the_selection_outlasts_a_signal_an_orphan_a_closed_stderr_and_an_endless_line() {
    let folder = scratch();
    let start = format!(
        "file=$(dirname $NCCL_DEBUG_FILE)/log; log() {{ echo '{}' >> $file; }}; ",
        call("Broadcast", 0, 0)
    );
    let trace = |script: &str| {
        let mut limited = command("sh");
        limited.args([
            "-c",
            "ulimit -v 300000; exec \"$@\"",
            "sh",
            CLI,
            "trace",
            "--",
            "sh",
            "-c",
            &(start.clone() + script),
        ]);
        limited.env("TMPDIR", folder.path()).env("MALLOC_ARENA_MAX", "1");
        limited
    };
    for signal in ["TERM", "HUP"] {
        // The call is made only if the command gets the signal too.
        let script = format!(
            "trap 'log; exit 0' {signal}; kill -{signal} $PPID; for _ in $(seq 100); do sleep 0.1; done"
        );
        assert_eq!(trace(&script).succeeds(), "broadcast\n");
    }
    assert_eq!(trace("(sleep 0.5; log) &").succeeds(), "broadcast\n");
    contains_all(&trace("log; sleep 8 >&- 2>&- &").log(), &["still running"]);
    assert_eq!(trace("head -c 400000000 /dev/zero > $file; echo >> $file; log").succeeds(), "broadcast\n");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = trace("log; echo 'x NCCL WARN careful' >> $file")
        .stderr(writer)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"broadcast\n"[..]));
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_log_that_lacks_calls_is_refused_with_the_reason() {
    let folder = scratch();
    let trace = |text: String| {
        write(&folder.path().join("ray.log"), text);
        let mut trace = cli(&["trace", "--log=ray.log"]);
        trace.current_dir(folder.path());
        trace
    };
    let (call, folded) = (call("AllReduce", 7, 0), "\x1b[32m [repeated 3x across cluster]\x1b[0m");
    trace(format!("(Worker pid=7) {call}{folded}\n")).fails_with(&["RAY_DEDUP_LOGS=0", "NCCL_DEBUG_FILE"]);
    assert_eq!(trace(format!("{call}\nloss 0.3{folded}\n")).succeeds(), "all_reduce:sum:f32\n");

    let overrides = "export NCCL_DEBUG=WARN; echo 'NCCL version 2.29.7' >\"$NCCL_DEBUG_FILE\"";
    let printed =
        cli(&["trace", "--", "sh", "-c", overrides]).fails_with(&["no log was written", "launcher"]);
    assert!(!printed.contains("two or more ranks"), "{printed}");
}
