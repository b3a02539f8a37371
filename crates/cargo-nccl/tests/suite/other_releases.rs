//! Releases other than 2.29.7. Their source cannot be had here, but NVIDIA's libraries can.

use std::path::PathBuf;

use crate::{fork::Fork, support::*};

fn wheel(version: &str) -> PathBuf {
    test_tool(&format!("nccl-wheel-{version}"))
}

#[test]
fn a_release_is_planned_for_make_and_one_too_old_for_this_cuda_is_refused() {
    let plan = cli(&["plan", "--json", "--offline", "--release=2.32.3"]).args(SMOKE).json();
    assert_eq!([&plan["version"], &plan["build_system"]], ["2.32.3", "make"]);
    // Its source is not here, and another release's numbers must not stand in.
    assert_eq!((&plan["kernels"], &plan["device_functions_in_all"]), (&"smoke".into(), &0.into()));
    contains_all(plan["passes"][0]["reason"].as_str().unwrap(), &["not checked"]);
    let refused = |arguments: &[&str], expected: &[&str]| {
        cli(&["build", "--offline"]).args(SMOKE).args(arguments).fails_with(expected)
    };
    refused(&["--release=2.21.5"], &["too old for CUDA 13", "toolchain install 12.4"]);
    refused(&["--release=2.26.2", "--arch=100"], &["toolchain install 12.9"]);
    refused(&["--release=2.27.7", "--build-system=cmake"], &["CMakeLists.txt is missing", "auto or make"]);
    refused(&["--release=2.31.2"], &["v2.31.2-1 of https://", "offline", "vendor"]);
    refused(&["--release=2.31.2", "--sha256", &"0".repeat(64)], &["v2.31.2-1.tar.gz", "offline"]);
    refused(&["--release=2.30.7", "--target=x86_64-pc-windows-msvc"], &["no port of NCCL 2.30.7", "WSL2"]);

    let fork = Fork::new();
    command("sed")
        .args(["-i", "s/-std=c++1[47]/-std=c++11/"])
        .arg(fork.source.join("makefiles/common.mk"))
        .succeeds();
    fork.build().fails_with(&["too old for CUDA 13"]);
}

#[test]
fn nccl_sys_runs_against_older_and_newer_libraries_with_either_bindings() {
    let folder = scratch();
    let dependency = format!(
        "nccl-sys = {{ path = {:?}, default-features = false }}",
        repository().join("crates/nccl-sys")
    );
    write(
        &folder.path().join("Cargo.toml"),
        format!(
            "[package]\nname = 'other'\nedition = '2024'\n[features]\nnewer = []\ndevice = []\n[dependencies]\n{dependency}"
        ),
    );
    let program = r#"fn main() {
        println!("{} {}", nccl_sys::check_loaded_library().unwrap().version_code, nccl_sys::config_initializer().version);
        #[cfg(feature = "newer")]
        println!("{:p} {:?}", nccl_sys::ncclAllReduceConfig as *const (), nccl_sys::dev_comm_requirements_initializer());
        #[cfg(feature = "device")]
        println!("{:p}", nccl_sys::ncclDevCommCreate as *const ());
    }"#;
    write(&folder.path().join("src/main.rs"), program);
    let run = |version: &str, features: &str| {
        let mut run = cargo(folder.path(), &["run", "--features", features]);
        run.env("NCCL_HOME", wheel(version).join("nvidia/nccl")).env("CUDA_HOME", cuda_root());
        run
    };
    assert_eq!(run("2.27.7", "").succeeds(), "22707 22907\n");
    assert_eq!(run("2.32.3", "").succeeds(), "23203 22907\n");
    assert_eq!(run("2.27.7", "nccl-sys/bindgen").succeeds(), "22707 22707\n");
    // The checked-in structs of the device API are not those of an older release.
    contains_all(&run("2.27.7", "device").outcome().2, &["`ncclDevCommCreate` is private"]);

    // As up to 2.21, which has neither a communicator's name nor simulation.
    let older = folder.path().join("older");
    std::fs::create_dir(&older).unwrap();
    copy(&wheel("2.27.7").join("nvidia/nccl/include"), &older);
    std::os::unix::fs::symlink(wheel("2.27.7").join("nvidia/nccl/lib"), older.join("lib")).unwrap();
    command("sed")
        .args(["-i", "s/commName/otherName/; s/ncclSimInfo_/otherInfo_/g"])
        .arg(older.join("include/nccl.h"))
        .succeeds();
    assert_eq!(run("2.27.7", "nccl-sys/bindgen").env("NCCL_HOME", older).succeeds(), "22707 22707\n");
    let newer = run("2.32.3", "nccl-sys/bindgen,newer").succeeds();
    contains_all(
        &newer,
        &[
            "23203 23203\n",
            "ginStrongSignalsRequired: true",
            "ginTrafficClass: -2147483648",
            "ginCustomStride: 1",
        ],
    );
}

#[test]
fn doctor_says_what_a_program_or_environment_needs_and_which_release_has_it() {
    let folder = scratch();
    let link = |calls: &str, output: &str, flags: &[&str]| {
        write(
            &folder.path().join("main.c"),
            format!("void {calls}; void* all[] = {{ {} }}; int main() {{}}", calls.replace("()", "")),
        );
        let mut cc = command("cc");
        cc.current_dir(folder.path())
            .args(["main.c", "-o", output])
            .arg(wheel("2.32.3").join("nvidia/nccl/lib/libnccl.so.2"))
            .args(flags)
            .succeeds();
    };
    let doctor = |path: &str| {
        let mut doctor = cli(&["doctor", "--offline", "--for", path]);
        doctor.args(SMOKE).current_dir(folder.path());
        doctor
    };
    link("ncclAllReduce(), ncclCommGrow()", "fits", &[]);
    contains_all(&doctor("fits").succeeds(), &["NCCL 2.29.7 has all 2"]);
    link("ncclAllReduce(), ncclReduceConfig()", "newer", &[]);
    let printed = doctor("newer")
        .fails_with(&["lacks what newer needs: ncclReduceConfig\n", "NCCL_SRC_VERSION=2.32.3"]);
    assert!(!printed.contains("ncclAllReduce"), "{printed}");
    doctor("newer").env("NCCL_SRC_PREBUILT", smoke()).fails_with(&["ncclReduceConfig"]);
    contains_all(&doctor("newer").arg("--release=2.32.3").outcome().1, &["NCCL 2.32.3 has all 2"]);

    let site = "env/lib/python3.12/site-packages/torch/lib";
    write_script(&folder.path().join("env/bin/python"), "exit 1");
    write(&folder.path().join(site).join("empty.c"), "");
    command("cc")
        .current_dir(folder.path().join(site))
        .args(["-shared", "empty.c", "-Wl,-soname,libcudart.so.12", "-o", "libcudart.so.12"])
        .succeeds();
    link(
        "ncclReduceConfig()",
        &format!("{site}/libtorch_cuda.so"),
        &["-shared", "-fPIC", "-Wl,--no-as-needed", &format!("{site}/libcudart.so.12")],
    );
    for path in ["env", "env/bin/python"] {
        doctor(path).fails_with(&[
            "libtorch_cuda.so needs: ncclReduceConfig",
            "uses CUDA 12, and this build uses CUDA 13",
            "add the preset `pytorch`",
        ]);
    }
    doctor("main.c").fails_with(&["main.c is not a dynamically linked program"]);
}
