//! What saves time must not change what the library does.

use std::{collections::BTreeSet, path::Path};

use crate::{fork::Fork, support::*};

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
fn a_macro_that_cudas_headers_read_is_not_lost_to_the_precompiled_header() {
    let fork = Fork::miniature();
    fork.edit("src/Makefile", ":= probe.cc", ":= probe.cc plain.cc per_thread.cc");
    let calling = |function: &str| {
        format!("#include \"comm.h\"\nint calls_{function}() {{ return {function}(nullptr); }}\n")
    };
    write(&fork.source.join("src/plain.cc"), calling("cudaStreamQuery"));
    let per_thread =
        "#define CUDA_API_PER_THREAD_DEFAULT_STREAM\n".to_owned() + &calling("cudaStreamSynchronize");
    write(&fork.source.join("src/per_thread.cc"), per_thread);
    let log = log_of(&fork.build().args(["--static", "--cache=cache"]).log());
    contains_all(&log, &[".gch"]);
    let symbols = command("nm").arg(fork.path("out/lib/libnccl_static.a")).succeeds();
    contains_all(&symbols, &["U cudaStreamQuery\n", "U cudaStreamSynchronize_ptsz\n"]);
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn each_architecture_gets_its_own_cubins_and_a_fork_gets_the_real_atomics() {
    let fork = Fork::new();
    let atomic = "cuda::atomic_ref<int, cuda::thread_scope_device>(*(int*)work->recvbuff).fetch_xor(1);";
    let start = "void runRing(int tid, int nthreads, struct ncclDevWorkColl* work) {";
    fork.edit("src/device/all_reduce.h", start, &format!("{start} {atomic}"));
    fork.build().args(["--arch=80,100f", "--build-system=cmake"]).succeeds();
    assert_eq!(fork.manifest()["plan"]["flags"]["cubins"], true);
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

    // A source that differs from the release is compiled by itself.
    let sources =
        hashes(&fork.source).into_keys().filter(|name| name.ends_with(".cc") || name.ends_with(".cpp"));
    sources.for_each(|name| fork.append(&name, "\n// Changed.\n"));
    let (was_alone, alone) = build();
    assert!(was_alone);
    let different: Vec<_> = merged.symmetric_difference(&alone).collect();
    assert!(different.is_empty(), "{different:#?}");
}
