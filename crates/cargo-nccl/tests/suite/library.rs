//! What comes out of a build.

use std::{fs, path::Path};

use crate::support::*;

fn cuobjdump(arguments: &[&str], file: &Path) -> String {
    let bin = test_tool("cuobjdump/nvidia/cu13/bin");
    command(bin.join("cuobjdump")).env("PATH", &bin).args(arguments).arg(file).succeeds()
}

fn architectures(library: &Path) -> Vec<String> {
    let listed = cuobjdump(&["--list-elf", "--list-ptx"], library);
    let mut archs: Vec<_> =
        listed.lines().filter_map(|line| Some(line[line.find("sm_")?..].to_owned())).collect();
    archs.sort();
    archs.dedup();
    archs
}

#[test]
fn exports_and_headers_are_those_of_nvidias_wheel() {
    let exports = |library: &Path| {
        let listed = command("nm").args(["-D", "--defined-only"]).arg(library).succeeds();
        listed.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    let wheel = test_tool("nccl-wheel/nvidia/nccl");
    let ours = exports(&smoke().join("lib/libnccl.so"));
    assert_eq!((ours.len(), ours), (137, exports(&wheel.join("lib/libnccl.so.2"))));

    let mut headers = hashes(&smoke().join("include"));
    assert!(headers.remove("./nccl_device_wrapper.h").is_some());
    assert_eq!(headers, hashes(&wheel.join("include")));
}

#[test]
fn it_needs_no_cuda_library_and_names_no_path_of_this_machine() {
    for file in ["lib/libnccl.so", "bin/ncclras"] {
        let dynamic = command("readelf").args(["-d", "-S"]).arg(smoke().join(file)).succeeds();
        assert!(
            !["cudart", "RUNPATH", "RPATH", ".debug_"].iter().any(|word| dynamic.contains(word)),
            "{dynamic}"
        );
    }
    contains_all(
        &command("readelf").arg("-d").arg(smoke().join("lib/libnccl.so")).succeeds(),
        &["[libnccl.so.2]"],
    );
    contains_all(&command(smoke().join("bin/ncclras")).arg("--version").log(), &["2.29.7"]);
    // GPU images are compressed, which hides their text from grep.
    let images = scratch();
    let mut extract = command(test_tool("cuobjdump/nvidia/cu13/bin/cuobjdump"));
    extract
        .current_dir(images.path())
        .args(["-xelf", "all"])
        .arg(smoke().join("lib/libnccl_static.a"))
        .succeeds();
    assert!(hashes(images.path()).len() > 1);
    for path in [Path::new("/nccl-src/v1/"), &cuda_root(), &repository()] {
        let (found, files, _) = command("grep").arg("-rlF").args([path, smoke(), images.path()]).outcome();
        assert!(!found, "{} is in {files}", path.display());
    }
    // Its weak stubs would win over the CUDA runtime in a static link.
    let symbols = command("nm").arg(smoke().join("lib/libnccl_static.a")).succeeds();
    assert!(!symbols.contains("W cudaGetDriverEntryPoint"));
}

#[test]
fn the_linked_image_has_every_kernel_and_only_the_architecture_asked_for() {
    let library = smoke().join("lib/libnccl.so");
    assert_eq!(architectures(&library), ["sm_90.cubin"]);
    // nvlink drops kernels that it takes for unused, and that shows only when one is launched.
    let kernels = [
        "ncclDevKernel_Generic",
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
        "ncclDevKernel_AllReduce_Sum_f32_TREE_LL",
    ];
    contains_all(&cuobjdump(&["--dump-resource-usage"], &library), &kernels);
}

/// Asks the guard in a static library directly, as NCCL would on a GPU of the given kind.
fn guard_answers(prefix: &Path, gpus: &[&str]) -> Vec<String> {
    let folder = scratch();
    let (source, program) = (unpack_source(folder.path()).join("src/include"), folder.path().join("guard"));
    let guard = repository().join("crates/nccl-build/assets/guard");
    let mut compile = command("c++");
    let cuda = planned("cuda_include");
    for include in [prefix.join("include"), source.join("plugin"), source, guard, cuda.join("cccl"), cuda] {
        compile.arg("-I").arg(include);
    }
    compile.args(["-std=c++17", "-DNCCL_OS_LINUX", "-o"]).arg(&program);
    compile.arg(repository().join("crates/cargo-nccl/tests/fixtures/ask_guard.cc"));
    compile
        .arg(prefix.join("lib/libnccl_static.a"))
        .arg(prefix.join("lib/nccl-src/libcudart_static.a"))
        .succeeds();
    gpus.iter().map(|gpu| command(&program).arg(gpu).succeeds()).collect()
}

#[test]
fn the_guard_refuses_what_was_left_out_and_steers_the_tuner() {
    let expected = [
        "sum f32: 0\n",
        "max i64: 5 This NCCL was built without the kernel for this call. Add all_reduce:max:i64 to NCCL_SRC_KERNELS",
        "scatter: 5 This NCCL was built without the kernel for this call. Add scatter to",
        "tuner may use: Tree Ring\n",
        "forced NVLS: 5 This NCCL was built without the NVLS algorithm",
        "symmetric fp8: none\n",
        "Add +collnet to NCCL_SRC_KERNELS",
    ];
    contains_all(&guard_answers(smoke(), &["90"])[0], &expected);
}

#[test]
fn fp8_multimem_has_a_body_on_sm_100_and_is_never_chosen_elsewhere() {
    let prefix = build("fp8", &["--static", "--arch=100,80-virtual", "--kernels=all_reduce:sum:f8e4m3"]);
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

    let answers = guard_answers(&prefix, &["100", "90"]);
    contains_all(&answers[0], &["sum fp8: 0\n", "symmetric fp8: with multimem\n"]);
    // This GPU would run the sm_80 PTX, in which the FP8 kernels are empty.
    contains_all(&answers[1], &["sum fp8: 5 This NCCL was built for older GPUs", "symmetric fp8: none\n"]);

    let for_hopper = build("fp8-hopper", &["--arch=90", "--kernels=reduce_scatter:sum:f8e4m3"]);
    assert_eq!(architectures(&for_hopper.join("lib/libnccl.so")), ["sm_90.cubin"]);
}

#[test]
fn the_bitcode_defines_every_wrapper_and_goes_through_ptxas() {
    let llvm = found("clang").parent().unwrap().to_owned();
    let bitcode = smoke().join("lib/libnccl_device.bc");
    let module = command(llvm.join("llvm-dis")).arg(&bitcode).args(["-o", "-"]).succeeds();
    let header = fs::read_to_string(smoke().join("include/nccl_device_wrapper.h")).unwrap();
    let declarations = header.split("NCCL_IR_EXTERN_C").skip(1);
    let names: Vec<_> =
        declarations.filter_map(|text| text.split('(').next()?.split_whitespace().last()).collect();
    assert_eq!(names.len(), 18);
    for name in names {
        let is_definition = |line: &str| line.starts_with("define") && line.contains(&format!("@{name}("));
        assert!(module.lines().any(|line| is_definition(line) && !line.contains("internal")), "{name}");
    }
    assert!(!module.contains("nvvm-reflect-ftz"));

    let out = scratch();
    command(repository().join("examples/bitcode/build.sh"))
        .args([smoke(), &cuda_root(), &llvm, out.path()])
        .succeeds();
    contains_all(
        &cuobjdump(&["-sass"], &out.path().join("kernel.cubin")),
        &["Function : reverse", "BAR.SYNC"],
    );

    let manifest = cli(&["inspect", "--json"]).arg(smoke()).json();
    assert_eq!(manifest["plan"]["bitcode"]["arch"], "sm_90");
    let llvm_version = manifest["plan"]["bitcode"]["llvm_version"].as_str().unwrap();
    contains_all(&module, &[&format!("clang version {llvm_version}")]);
}

#[test]
#[ignore = "needs a GPU of compute capability 9.0, and takes long"]
fn results_are_right_on_a_gpu() {
    contains_all(&command(repository().join("ci/gpu")).succeeds(), &[" 0 failed"]);
}
