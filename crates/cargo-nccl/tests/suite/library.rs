//! What comes out of a build.

use std::{fs, path::Path};

use crate::support::*;

#[test]
fn exports_and_headers_are_those_of_nvidias_wheel() {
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
    assert!(holds(images.path(), "ncclDevKernel_Generic") && holds(smoke(), "NCCL version"));
    for path in [Path::new("/nccl-src/v1/"), &cuda_root(), &repository()] {
        let path = path.to_str().unwrap();
        assert!(!holds(smoke(), path) && !holds(images.path(), path), "{path}");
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
