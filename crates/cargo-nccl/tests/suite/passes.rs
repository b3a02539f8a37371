//! The passes save time, and must not change what the library does, whether they apply or decline.

use std::{collections::BTreeSet, path::Path};

use crate::{consumers::c_program_through_flags, fork::Fork, guard, support::*};

const KERNEL: &str = "_Z39ncclDevKernel_AllReduce_Sum_f32_RING_LL24ncclDevKernelArgsStorageILm4096EE";

/// A stub only traps. The real kernel calls through the table of functions.
#[track_caller]
fn has_the_real_kernel(file: &Path, arch: &str) {
    let code = cuobjdump(&["-sass", "-arch", arch, "-fun", KERNEL], file);
    assert_eq!(code.matches("Function : ").count(), 1, "{arch}");
    contains_all(&code, &["CALL.ABS", "BAR.SYNC"]);
}

#[test]
fn no_stub_takes_a_kernels_place_even_in_a_program_with_a_device_link_of_its_own() {
    has_the_real_kernel(&smoke().join("lib/libnccl.so"), "sm_90");

    let folder = scratch();
    let main = "#include <cstdio>\n#include <nccl.h>\n\
        int main() { int version; ncclGetVersion(&version); printf(\"%d\", version); }\n";
    write(&folder.path().join("main.cu"), main);
    let mut nvcc = command(planned("nvcc"));
    nvcc.current_dir(folder.path()).args(["-arch=sm_90", "-rdc=true", "--expt-extended-lambda", "main.cu"]);
    nvcc.arg(repository().join("examples/device-sys/native/barrier.cu"));
    nvcc.arg("-I").arg(smoke().join("include")).arg("-L").arg(cuda_root().join("lib"));
    nvcc.arg(smoke().join("lib/libnccl_static.a")).succeeds();
    let program = folder.path().join("a.out");
    assert_eq!(command(&program).succeeds(), "22907");
    has_the_real_kernel(&program, "sm_90");
    contains_all(&cuobjdump(&["--dump-resource-usage"], &program), &["Function _Z7barrier"]);
}

#[test]
fn with_ptx_the_units_are_objects_and_the_library_loads() {
    let prefix = build("ptx", &["--arch=9.0+PTX", "--kernels=smoke"]);
    assert_eq!(declined(&cli(&["inspect", "--json"]).arg(&prefix).json()), ["cubins"]);
    assert_eq!(architectures(&prefix.join("lib/libnccl.so")), ["sm_90.cubin", "sm_90.ptx"]);
    assert_eq!(c_program_through_flags(&prefix), "NCCL 22907\n");
    has_the_real_kernel(&prefix.join("lib/libnccl.so"), "sm_90");
}

#[test]
fn the_library_gets_the_copy_of_nvtx_that_make_gives_and_only_the_spare_one_is_unoptimised() {
    let fork = Fork::miniature();
    fork.edit("src/Makefile", ":= probe.cc", ":= probe.cc later.cc");
    fork.append("src/probe.cc", "#include \"nvtx3/nvToolsExt.h\"\n");
    write(&fork.source.join("src/later.cc"), "#include \"nvtx3/nvToolsExt.h\"\n");
    // The instructions of the functions that start NVTX, less addresses and padding.
    let start_up_code = |file: &str| {
        let listing = command("objdump").args(["-d", "--no-show-raw-insn"]).arg(fork.path(file)).succeeds();
        let functions = listing.split("\n\n").filter_map(|function| function.split_once("_impl_init_v3>:\n"));
        let rows = functions.flat_map(|(_, code)| code.lines().filter(|row| !row.contains("nop")));
        let verbs = rows.filter_map(|row| row.split_whitespace().nth(1)).filter(|verb| *verb != "xchg");
        Vec::from_iter(verbs.map(str::to_owned))
    };
    let [makes, ours] = [&["--static", "--stock"][..], &["--static"]].map(|arguments| {
        fork.build().args(arguments).succeeds();
        ["out/lib/libnccl.so", "out/lib/libnccl_static.a"].map(start_up_code)
    });
    assert!(makes[0].len() > 1000 && ours[0] == makes[0]);
    assert!(ours[1].starts_with(&makes[0]) && ours[1] != makes[1]);
}

/// Builds `smoke` with no setting but those that save time, loads the library, and asks its guard.
/// Returns the passes that declined.
pub fn builds_and_is_right(fork: &Fork, version_code: u32) -> Vec<String> {
    // A cached build would skip no pass, so no earlier one may fit.
    write(&fork.source.join("note.txt"), format!("{:?}", std::time::SystemTime::now()));
    let printed = fork.build().arg("--static").env("CXXFLAGS", "-O0").log();
    assert_eq!(c_program_through_flags(&fork.path("out")), format!("NCCL {version_code}\n"));
    contains_all(&guard::answers(&fork.path("out"), "90"), &guard::REFUSES_AND_RECOVERS);
    contains_all(&cuobjdump(&["-sass", "-fun", "_Z15ncclDevFunc_Nopv"], &fork.library()), &["BPT.TRAP"]);
    contains_all(
        &cuobjdump(&["-res-usage"], &fork.library()),
        &["ncclDevFunc_AllReduce_Sum_f32_TREE_SIMPLE"],
    );
    has_the_real_kernel(&fork.library(), "sm_90");
    let declined: Vec<_> = declined(&fork.manifest()).into_iter().map(str::to_owned).collect();
    let is_said = |name: &String| printed.contains(&format!("Skipping the pass {name}: "));
    let is_plain = printed.contains("building with plain make, since the pass select declined: ");
    assert!(if is_plain { declined.len() == 7 } else { declined.iter().all(is_said) }, "{printed}");
    declined
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn an_altered_release_with_another_tuner_gets_every_fix_and_every_pass_over_device_code() {
    assert_eq!(declined(&cli(&["inspect", "--json"]).arg(smoke()).json()), [""; 0]);
    let fork = Fork::new();
    fork.edit("src/enqueue.cc", "float minTime = FLT_MAX;", "float minTime = 1e30f;");
    fork.edit("src/enqueue.cc", "recChannels <= info->nMaxChannels", "info->nMaxChannels >= recChannels");
    fork.rename("src/sym_kernels.cc", "kernelMask_user", "forcedKernels");
    fork.append("src/device/op128.h", "#define LOOP_HINT _Pragma(\"unroll\")\n");
    fork.rename("src/device/prims_simple.h", "#pragma unroll\n", "LOOP_HINT\n");
    let fork = fork.altered();
    let generator = "src/device/symmetric/generate.py";
    fork.edit(generator, "'#include \"device.h\"'", "'#include \"comm.h\"'");
    while fork.text(generator).contains("default: return -1;") {
        fork.edit(generator, "default: return -1;", "default: WARN(\"no such kernel\"); return -1;");
    }
    let plan = fork.plan();
    assert_eq!((declined(&plan), &plan["build_system"]), (FOR_TESTED_HEADERS.into(), &"make".into()));
    assert_eq!(plan["fixes"], Fork::new().plan()["fixes"]);
    assert_eq!(builds_and_is_right(&fork, 23107), FOR_TESTED_HEADERS);
    contains_all(
        &guard::answers(&fork.path("out"), "90"),
        &["tuner may use: Tree Ring\n", "symmetric fp8: none", "symmetric product: 0, silent\n"],
    );
    contains_all(&cli(&["inspect"]).arg(fork.path("out")).succeeds(), &["select applied: 6 of 673"]);
    let wheel = exports(&test_tool("nccl-wheel/nvidia/nccl/lib/libnccl.so.2"));
    assert_eq!(exports(&fork.library()), wheel);

    fork.append("src/device/all_reduce.h", "static __constant__ int scale = 2;\n");
    contains_all(&declined(&fork.plan()).join(" "), &["regroup", "cubins"]);
}

#[test]
#[ignore = "takes long: ci/matrix runs it"]
fn the_passes_over_device_code_decline_and_the_library_is_still_right() {
    let fork = Fork::new().narrowed();
    fork.hide_the_tuner();
    fork.hide_the_symmetric_mask();
    let fork = fork.altered();
    let steering = ["select-algorithms", "select-symmetric"];
    assert_eq!(builds_and_is_right(&fork, 23107), [steering, FOR_TESTED_HEADERS].concat());
    let found = [
        "AllReduce_Sum_f32_NVLS_SIMPLE",
        "AllReduce_Sum_f32_COLLNET_CHAIN",
        "ncclSymkDevKernel_AllGather_ST",
    ];
    contains_all(&cuobjdump(&["-res-usage"], &fork.library()), &found);

    fork.edit(
        "src/device/generate.py",
        "'#include \"{lower_coll}.h\"\\n'",
        "'#include \"{lower_coll}.h\"\\nusing own = int;\\n'",
    );
    let declined = builds_and_is_right(&fork, 23107);
    assert_eq!(declined.len(), 7, "{declined:?}");
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn each_architecture_gets_its_own_cubins_and_a_fork_gets_the_real_atomics() {
    let fork = Fork::new();
    let atomic = "cuda::atomic_ref<int, cuda::thread_scope_device>(*(int*)work->recvbuff).fetch_xor(1);";
    let start = "void runRing(int tid, int nthreads, struct ncclDevWorkColl* work) {";
    fork.edit("src/device/all_reduce.h", start, &format!("{start} {atomic}"));
    // It counts on collectives.h for <cuda/atomic>, which one of our fixes keeps from merged host code.
    fork.append("src/channel.cc", "int ncclNext(int& n) { return ++cuda::atomic_ref<int>(n); }\n");
    let printed = fork.build().args(["--arch=80,100f", "--build-system=cmake"]).log();
    assert!(!printed.contains("warning"), "{printed}");
    assert_eq!(declined(&fork.manifest()), [""; 0]);
    for arch in ["sm_80", "sm_100"] {
        has_the_real_kernel(&fork.library(), arch);
        contains_all(&cuobjdump(&["-sass", "-arch", arch, "-fun", KERNEL], &fork.library()), &["ATOM.E.XOR"]);
    }
}

/// The name in a row of relocations, less what depends on whether it is defined in the same file.
fn name_used_in(row: &str) -> Option<String> {
    let symbol = row.split_once(" R_")?.1.split_whitespace().nth(1)?.split(['+', '-']).next()?;
    // Each definition has a section of its own, such as `.bss.name`.
    let name = symbol.rsplit('.').next()?;
    // Another file's thread-local variable is reached through a wrapper, `_ZTW<length><name>`.
    let name = name.trim_start_matches("_ZTW").trim_start_matches(char::is_numeric);
    // The compiler cleans up after a call only if it cannot see that the function never throws.
    (!["__tls_get_addr", "_Unwind_Resume", "__cxa_guard_abort"].contains(&name)).then(|| name.to_owned())
}

/// Each function of an unoptimised library, with the names of all that it uses.
fn uses_by_function(library: &Path) -> BTreeSet<(String, BTreeSet<String>)> {
    let is_the_compilers = |name: &str| {
        ["_ZTW", "_static_initialization", "_GLOBAL__sub"].iter().any(|part| name.contains(part))
    };
    let listing = command("objdump").arg("--reloc").arg(library).succeeds();
    let tables =
        listing.split("\n\n").filter_map(|table| table.split_once("FOR [.text.")?.1.split_once("]:"));
    let tables = tables.filter(|(function, _)| !is_the_compilers(function));
    tables
        .map(|(function, rows)| (function.to_owned(), rows.lines().filter_map(name_used_in).collect()))
        .collect()
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn merged_host_sources_use_the_same_functions_and_variables_as_each_does_alone() {
    let fork = Fork::new();
    let build = || {
        let mut build = fork.build();
        build.env("CXXFLAGS", "-O0 -ffunction-sections -fdata-sections");
        let log = log_of(&build.args(["--static", "--build-system=cmake", "--cache=cache"]).log());
        (log.contains("compiled proxy.cc"), uses_by_function(&fork.path("out/lib/libnccl_static.a")))
    };
    let (was_alone, merged) = build();
    assert!(!was_alone && merged.len() > 3000, "{}", merged.len());

    // With any other header, each source is compiled by itself. No host source may read these.
    fork.append("src/include/comm.h", "\n");
    let headers = hashes(&fork.source.join("src/device")).into_keys();
    let is_unread = |name: &String| {
        let is_pinned = name.starts_with("./symmetric/gin_scratch");
        !is_pinned && (name.ends_with(".h") || name.ends_with(".cuh"))
    };
    for name in headers.filter(is_unread) {
        fork.append(
            &format!("src/device/{name}"),
            "\n#ifndef __CUDACC__\n#error read by host code\n#endif\n",
        );
    }
    let (was_alone, alone) = build();
    assert!(was_alone);
    let different: Vec<_> = merged.symmetric_difference(&alone).collect();
    assert!(different.is_empty(), "{different:#?}");
}
