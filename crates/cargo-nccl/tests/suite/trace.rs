//! `trace`, with scripts in place of programs that use a GPU. ci/gpu traces real ones.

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
