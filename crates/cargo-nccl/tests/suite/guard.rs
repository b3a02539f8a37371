//! The guard, asked directly as NCCL would ask it. That reaches GPUs and cases that ci/gpu cannot.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Makes a program in `folder` of a fixture that sees NCCL's insides, and of a prefix's static library.
pub fn link_fixture(name: &str, prefix: &Path, flags: &[&str], folder: &Path) -> PathBuf {
    let (source, program) = (unpack_source(folder).join("src/include"), folder.join("fixture"));
    let guard = repository().join("crates/nccl-build/assets/guard");
    let mut compile = command("c++");
    let cuda = planned("cuda_include");
    for include in [prefix.join("include"), source.join("plugin"), source, guard, cuda.join("cccl"), cuda] {
        compile.arg("-I").arg(include);
    }
    compile
        .args(flags)
        .args(["-std=c++17", "-DNCCL_OS_LINUX", "-DNCCL_GIN_PROXY_ENABLE=1", "-o"])
        .arg(&program);
    compile.arg(repository().join("crates/cargo-nccl/tests/fixtures").join(name));
    compile
        .arg(prefix.join("lib/libnccl_static.a"))
        .arg(prefix.join("lib/nccl-src/libcudart_static.a"))
        .succeeds();
    program
}

/// What fixtures/ask_guard.cc prints for each compute capability.
pub fn answers_for<const N: usize>(prefix: &Path, gpus: [&str; N]) -> [String; N] {
    let (folder, manifest) = (scratch(), cli(&["inspect", "--json"]).arg(prefix).json());
    let steers = declined(&manifest).iter().all(|name| !name.starts_with("select"));
    let program =
        link_fixture("ask_guard.cc", prefix, steers.then_some("-DHAS_STEERING").as_slice(), folder.path());
    gpus.map(|gpu| command(&program).arg(gpu).succeeds())
}

pub fn answers(prefix: &Path, gpu: &str) -> String {
    answers_for(prefix, [gpu]).concat()
}

/// What holds for `all_reduce:sum:f32` on sm_90 whatever the passes did.
pub const REFUSES_AND_RECOVERS: [&str; 4] = [
    "sum f32: 0\n",
    "max i64: 5 This NCCL was built without the kernel for this call. Add all_reduce:max:i64 to NCCL_SRC_KERNELS",
    "refused alone: 5, state 0\n",
    "refused group: 5, state 0, set-ups queued 0\n",
];

#[test]
fn the_manual_says_what_a_refused_group_does_on_one_rank() {
    let manual = std::fs::read_to_string(repository().join("docs/kernels.md")).unwrap();
    contains_all(&manual, &["communicator of one rank", "the other calls of a refused group do run"]);
}

#[test]
fn it_refuses_what_was_left_out_leaves_no_trace_and_steers_the_tuner() {
    let printed = answers(smoke(), "90");
    contains_all(&printed, &REFUSES_AND_RECOVERS);
    let expected = [
        "scatter: 5 This NCCL was built without the kernel for this call. Add scatter to",
        "empty max i64: 0\n",
        "tuner may use: Tree Ring\n",
        "forced NVLS: 5 This NCCL was built without the NVLS algorithm",
        "forced CollNet: 5 This NCCL was built without the CollNetChain algorithm",
        "CollNet's function: 5 NCCL chose device function",
        "symmetric fp8: none\n",
        "Add +collnet to NCCL_SRC_KERNELS",
        "init: 0\n",
        "sized for 900, LL128 on\n",
    ];
    contains_all(&printed, &expected);
}

#[test]
fn its_kept_answers_about_symmetric_kernels_are_those_of_the_tables() {
    let folder = scratch();
    let types =
        "#include <cstdint>\nstruct ncclComm { int minCompCap, maxCompCap; };\nusing ncclDataType_t = int;\n";
    write(&folder.path().join("comm.h"), types);
    let mut compile = command("c++");
    compile.current_dir(folder.path()).args(["-std=c++11", "-O2", "-pthread", "-I.", "-I"]);
    compile.arg(repository().join("crates/nccl-build/assets/guard"));
    compile.arg(repository().join("crates/cargo-nccl/tests/fixtures/kept_answers.cc")).succeeds();
    assert_eq!(command(folder.path().join("a.out")).succeeds(), "4 questions, 4 lookups\n0 wrong\n");
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn code_from_older_ptx_is_never_taken_for_the_gpus_own() {
    let prefix = build(
        "fp8",
        &["--static", "--arch=100,80-virtual", "--kernels=all_reduce:sum:f8e4m3 all_gather -nvls"],
    );
    let library = prefix.join("lib/libnccl.so");
    assert_eq!(architectures(&library), ["sm_100.cubin", "sm_80.ptx"]);
    let usage = cuobjdump(&["--dump-resource-usage"], &library);
    let kernel = |part: &str| {
        let mut blocks = usage.split("Function ").filter_map(|block| block.split_once(":\n"));
        blocks.find(|(name, _)| name.contains(part)).unwrap()
    };
    let (name, _) = kernel("RSxLDMC_AGxSTMC_sum_f8e4m3");
    contains_all(&cuobjdump(&["-sass", "-fun", name], &library), &["LDGMC"]);
    // It needs more than the 96 registers that the CMake port allows, and would spill.
    contains_all(kernel("RSxLD_AGxST_sum_f8e4m3").1, &["STACK:0 "]);

    let [blackwell, hopper, consumer, one, other] =
        answers_for(&prefix, ["100", "90", "120", "100,90", "90,100"]);
    // The ranks of a mixed communicator agree.
    [one, other].iter().for_each(|printed| contains_all(printed, &["LL128 off\nNVLS off\n"]));
    contains_all(&blackwell, &["LL128 on\nNVLS on\n"]);
    contains_all(
        &blackwell,
        &["sum fp8: 0\n", "symmetric fp8: with multimem\n", "symmetric all-gather: with multimem\n"],
    );
    // This GPU would run the sm_80 PTX, in which the FP8 and multicast kernels are empty.
    let expected = [
        "sum fp8: 5 This NCCL was built for older GPUs",
        "symmetric fp8: none\n",
        "symmetric all-gather: without multimem\n",
        "sized for 800, LL128 off\n",
    ];
    contains_all(&hopper, &expected);
    contains_all(
        &consumer,
        &["init: 5 This NCCL's code for sm_80 needs more shared memory", "Add 120 to NCCL_SRC_ARCHS"],
    );

    let for_hopper = build("fp8-hopper", &["--arch=90", "--kernels=reduce_scatter:sum:f8e4m3"]);
    assert_eq!(architectures(&for_hopper.join("lib/libnccl.so")), ["sm_90.cubin"]);
}
