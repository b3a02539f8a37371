//! What saves time must not change what the library does.

use std::path::Path;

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
