//! What a build for Windows refuses, and what it needs. ci/windows builds the DLL and runs it.

use crate::{fork::Fork, support::*};

const WINDOWS: &str = "--target=x86_64-pc-windows-gnu";

#[test]
fn what_windows_cannot_have_is_refused() {
    for (flag, what) in [
        ("--static", "a static library"),
        ("--bitcode", "bitcode"),
        ("--ltoir", "LTO-IR"),
        ("--extra=plugins/tuner/example", "extras"),
        ("--portable", "--portable"),
        ("--stock", "--stock"),
        ("--option=RDMA_CORE=1", "the option RDMA_CORE"),
        ("--option=DEBUG=1", "the option DEBUG"),
    ] {
        cli(&["plan", WINDOWS, "--arch=90", flag]).fails_with(&[&format!("for Windows cannot have {what}")]);
    }
}

#[test]
fn windows_on_arm_is_refused_as_ours_to_lack() {
    cli(&["plan", "--target=aarch64-pc-windows-msvc"])
        .fails_with(&["nccl-src builds for Windows on x86_64 alone"]);
}

#[test]
fn a_change_that_the_port_would_miss_is_refused() {
    let fork = Fork::new();
    fork.edit("src/device/onerank.cu", "std::min(32,", "std::min(16,");
    fork.build().arg(WINDOWS).fails_with(&["would miss your change", "src/device/onerank.cu"]);
}

#[test]
fn doctor_names_the_compiler_and_the_runtime_that_are_missing() {
    let folder = scratch();
    let doctor = |expected: &[&str]| {
        let mut doctor = cli(&["doctor", WINDOWS, "--arch=90"]);
        doctor.env("TARGET_CXX", "c++").env("NCCL_SRC_CUDART_DIR", folder.path()).fails_with(expected);
    };
    doctor(&[
        "is not MinGW's g++",
        "g++-mingw-w64-x86-64-posix",
        ".dll, is missing",
        "--target x86_64-pc-windows-gnu",
    ]);
    ["12", "13"].iter().for_each(|major| write(&folder.path().join(format!("cudart64_{major}.dll")), "MZ"));
    doctor(&["is damaged, or is not CUDA's runtime"]);
}

#[test]
fn a_library_for_linux_has_nothing_of_the_port() {
    assert!(holds(&smoke().join("lib/libnccl.so"), "ncclOsInitialize"));
    assert!(
        ["ncclWinSocket", "OnLinux", "for Windows"]
            .iter()
            .all(|text| !holds(&smoke().join("lib/libnccl.so"), text))
    );
}
