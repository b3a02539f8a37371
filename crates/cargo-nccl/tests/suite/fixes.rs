//! Our fixes for NCCL's own faults, as far as they show without a GPU. `verify` has the cases that need one.

use std::collections::BTreeSet;

use crate::{fork::Fork, guard::link_fixture, support::*};

#[test]
fn the_host_code_is_mended() {
    let folder = scratch();
    let wraps = "-Wl,--wrap=cudaGetFuncBySymbol,--wrap=cudaThreadExchangeStreamCaptureMode,--wrap=cudaGetDevice,--wrap=epoll_create1";
    let program = link_fixture("mended_faults.cc", smoke(), &[wraps], folder.path());
    for (case, expected) in [
        ("launch", "starts early: 1\nstarts early: 0\n"),
        ("put", "from 101 to 202, once the counter is 1\n"),
        ("window", "during: 2\nafter: 0\n"),
        ("proxy", "served\n"),
        ("proxy with no lobby", "served\n"),
    ] {
        assert_eq!(command(&program).arg(case).succeeds(), expected);
    }
    let start = |variable: &str, value: String| {
        command(&program).arg("start").env("NCCL_SOCKET_IFNAME", "lo").env(variable, value).succeeds()
    };
    for variable in ["NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_COMM_ID"] {
        contains_all(&start(variable, "x".repeat(3000)), &[&format!("4 {variable} has a name of 3000")]);
    }
    assert!(start("NCCL_SOCKET_IFNAME", "x".repeat(253) + ",lo").starts_with("0 "));
    let mut with_root = command(&program);
    with_root.arg("start").env("NCCL_COMM_ID", "127.0.0.1:29500").env("NCCL_DEBUG", "INFO");
    contains_all(&with_root.succeeds(), &["Bootstrap: Using lo:127.0.0.1"]);
}

#[test]
fn the_transports_are_mended() {
    let folder = scratch();
    let sources = format!("-I{}/nccl-2.29.7-1/src", folder.path().display());
    let flags = ["-Wl,--wrap=cudaMemcpyAsync,--wrap=cudaStreamGetId", &sources];
    let program = link_fixture("mended_transports.cc", smoke(), &flags, folder.path());
    for (case, expected) in [
        ("syncs", &*"4 syncs, 0\n".repeat(4)),
        ("puts", "4 4 8 "),
        ("sockets", "8 served"),
        ("tuner", "1101"),
    ] {
        assert_eq!(command(&program).arg(case).env("NCCL_SOCKET_IFNAME", "lo").succeeds(), expected);
    }
}

#[test]
fn each_symmetric_kernel_waits_for_the_kernel_before_it_and_acquires_at_its_barrier() {
    let prefix = build("symmetric", &["--arch=90", "--kernels=all_gather -nvls"]);
    let code = cuobjdump(&["-sass"], &prefix.join("lib/libnccl.so"));
    let kernels = code.split("Function : ").filter_map(|kernel| kernel.split_once('\n'));
    let kernels: Vec<_> = kernels.filter(|(name, _)| name.contains("ncclSymkDevKernel")).collect();
    assert!(kernels.len() >= 4);
    for (name, code) in kernels {
        let before_the_wait = code.split_once("ACQBULK").unwrap_or_else(|| panic!("{name} does not wait")).0;
        assert!(!before_the_wait.contains(" LDG") && !before_the_wait.contains(" LD."), "{name}");
        // An acquiring load drops what the cache holds. This kernel's first barrier comes before it copies.
        let before_copying = code.split("ST.E.128").next().unwrap();
        assert!(!name.contains("AllGather_ST2") || before_copying.contains("CCTL.IVALL"));
    }
}

#[test]
fn where_a_fix_for_a_wrong_result_finds_no_place_the_kernels_are_left_out_or_the_build_is_refused() {
    let fork = Fork::new();
    let run = |subcommand: &str, arguments: &[&str]| {
        let mut run = fork.run(subcommand);
        run.args(["--json", "--kernels=all_gather"]).args(arguments);
        run
    };
    fork.edit("src/device/op128.h", "uint32_t extra;", "uint32_t extra = 0;");
    let (_, plan, printed) = run("plan", &[]).outcome();
    contains_all(&printed, &["the symmetric kernels are left out", "0010"]);
    contains_all(&plan, &["all_gather -symmetric"]);

    fork.hide_the_symmetric_mask();
    run("build", &[]).fails_with(&["could give wrong results", "cannot be left out", "--stock"]);
    fork.edit("src/device/op128.h", "uint32_t extra = 0;", "uint32_t extra;");
    run("plan", &[]).succeeds();
    run("build", &["--arch=8.0+PTX"]).fails_with(&["a kernel that the PTX for compute_80 lacks"]);

    fork.edit("src/rma/rma_proxy.cc", "= task->peerWinOffset;", "= size_t(task->peerWinOffset);");
    for subcommand in ["plan", "build"] {
        run(subcommand, &[]).fails_with(&["could give wrong results", "0016"]);
    }
    run("plan", &["--stock", "--kernels=all"]).succeeds();
}

#[test]
fn calls_keep_their_order_when_the_last_graph_is_destroyed() {
    let (folder, fixtures) = (scratch(), repository().join("crates/cargo-nccl/tests/fixtures"));
    let library = smoke().join("lib/libnccl_static.a");
    let symbols = command("nm").args(["-u", "--format=just-symbols"]).arg(&library).succeeds();
    let of_cuda = symbols.lines().filter(|name| name.trim_start_matches('_').starts_with("cuda"));
    let names = BTreeSet::from_iter(of_cuda.chain(["nvmlInit_v2"]));
    let rest: String =
        names.iter().map(|name| format!("__attribute__((weak)) int {name}() {{ return 0; }}\n")).collect();
    write(&folder.path().join("rest.c"), rest);
    let compile = || {
        let mut compile = command("cc");
        compile.current_dir(&folder).arg("-I").arg(cuda_root().join("include"));
        compile.arg(fixtures.join("pretended_gpu.c")).arg("rest.c");
        compile
    };
    compile().args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1"]).succeeds();
    let mut program = compile();
    program.arg("-I").arg(smoke().join("include")).arg(fixtures.join("after_a_graph.c")).arg(&library);
    program.args(["-lstdc++", "-lm"]).succeeds();
    let mut run = command(folder.path().join("a.out"));
    run.env("LD_LIBRARY_PATH", folder.path()).env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_NET", "Socket");
    run.env("NCCL_CUMEM_ENABLE", "0").env("NCCL_CUMEM_HOST_ENABLE", "0").env("NCCL_RAS_ENABLE", "0");
    assert_eq!(run.succeeds(), "22 of 22 calls waited their turn, and then 0\n");
}
