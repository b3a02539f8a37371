//! `--for`: one command from an environment to the library that takes the place of its NCCL.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    donors::{SHARED_HEADER, compiled, nvidias, plan_of},
    fork::Fork,
    git::Repository,
    support::*,
};

/// A new Python environment with NVIDIA's 2.29.7, in `env`. Returns its `site-packages`.
fn environment(folder: &Path) -> PathBuf {
    command("python3").args(["-m", "venv", "--without-pip"]).arg(folder.join("env")).succeeds();
    let ask = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    let site = PathBuf::from(command(folder.join("env/bin/python")).args(["-c", ask]).succeeds());
    copy(&nvidias().join("."), &site);
    site
}

/// A patch that exports a function.
fn adding(function: &str, file: &str) -> String {
    format!(
        "--- a/{file}\n+++ b/{file}\n@@ -0,0 +1 @@\n+extern \"C\" __attribute__((visibility(\"default\"))) int {function}() {{ return 1; }}\n"
    )
}

/// Two rounds of build, pack and install, each with a patch whose file is gone by the next.
fn two_hot_fixes(folder: &Path, settings: impl Fn(&mut Command)) -> PathBuf {
    let library = environment(folder).join("nvidia/nccl/lib/libnccl.so.2");
    for (function, file) in [("ncclFirst", "src/misc/argcheck.cc"), ("ncclSecond", "src/misc/param.cc")] {
        write(&folder.join("fix.patch"), adding(function, file));
        let mut build = cli(&["build", "--for=env", "--patches=fix.patch", "--prefix=out"]);
        settings(build.current_dir(folder));
        let printed = build.log();
        contains_all(
            &printed,
            &[
                "Replacing NCCL 2.29.7",
                "Mended a stray connection",
                "Licence that of the library 2.29.7+cuda13.2",
            ],
        );
        assert!(!printed.contains("warning"), "{printed}");
        let (wheel, mut pip) = (pack(&folder.join("out"), folder, &["--wheel"]), command("python3"));
        pip.args(["-m", "pip", "--python"]).arg(folder.join("env/bin/python"));
        pip.args(["install", "--no-index", &wheel]).succeeds();
        assert!(!command("python3").args(["-m", "zipfile", "-l", &wheel]).succeeds().contains("patch"));
    }
    let (exported, manifest) =
        (exports(&library), cli(&["inspect", "--json"]).arg(folder.join("env")).json());
    assert!(["T ncclFirst", "T ncclSecond"].iter().all(|name| exported.contains(&name.to_string())));
    assert_eq!(manifest["modules"][0]["taken"], true);
    library
}

#[test]
#[ignore = "takes long: ci/matrix runs it"]
fn nvidias_wheel_is_replaced_twice_with_no_other_setting() {
    let folder = scratch();
    let library = two_hot_fixes(folder.path(), |_| {});
    assert_eq!(architectures(&library).len(), 6);
}

#[test]
fn a_second_hot_fix_keeps_the_first_and_its_library_answers_to_both_names() {
    let folder = scratch();
    let narrow = |command: &mut Command| {
        command
            .args(["--arch=90", "--kernels=smoke"])
            .env("NVCC", planned("nvcc"))
            .env("NCCL_SRC_PORTABLE", "0");
    };
    let library = two_hot_fixes(folder.path(), narrow);

    // Another NCCL is on the loader's path.
    let opens = "import ctypes, sys\nfirst, second = ctypes.CDLL(sys.argv[1]), ctypes.CDLL('libnccl.so')\n\
                 print(len({ctypes.cast(it.ncclGetVersion, ctypes.c_void_p).value for it in (first, second)}), second.ncclSecond())";
    assert_eq!(
        command("python3")
            .args(["-c", opens])
            .arg(&library)
            .env("LD_LIBRARY_PATH", smoke().join("lib"))
            .succeeds(),
        "1 1\n"
    );

    let elsewhere = |subcommand: &str, cache: &Path| {
        let mut run = cli(&[subcommand, "--for=env", "--offline"]);
        run.current_dir(folder.path()).env("NCCL_SRC_CACHE", cache_with_archive(cache.into()));
        run
    };
    let (empty, first) = (folder.path().join("empty"), adding("ncclFirst", "src/misc/argcheck.cc"));
    elsewhere("plan", &empty).fails_with(&["has the patch fix.patch", &nccl_build::internal::sha256(&first)]);
    cli(&["vendor", "--for=env"]).current_dir(folder.path()).succeeds();
    let plan = elsewhere("plan", &empty).args(["--json", "--patches=fix.patch"]).json();
    let patches = plan["patches"].as_array().unwrap().iter().filter(|patch| patch["name"] == "user");
    assert_eq!((patches.count(), &plan["archs"], &plan["kernels"]), (2, &"sm_90".into(), &"smoke".into()));
}

#[test]
fn the_librarys_release_and_cuda_are_defaults_and_other_settings_win() {
    let folder = scratch();
    let plan = |arguments: &[&str]| {
        let mut plan = cli(&["plan", "--json", "--offline", "--kernels=smoke"]);
        plan.args(arguments).env("NCCL_SRC_FOR", nvidias());
        plan
    };
    let (_, without, printed) = plan(&["--option=TRACE=1", "--arch=80"]).outcome();
    contains_all(&(without + &printed), &["warning: all device code is compiled", r#""archs": "sm_80""#]);
    let other = test_tool("nccl-wheel-2.27.7");
    for flag in ["--for", "--kernels-from"] {
        cli(&["plan", "--offline", flag]).arg(&other).fails_with(&["v2.27.7-1"]);
    }
    plan(&["--arch=87"]).fails_with(&["NCCL_SRC_FOR", "asks for sm_87"]);
    plan(&["--for"]).arg(folder.path()).fails_with(&["--for", "holds no NCCL"]);
    let mut bare = plan(&[]);
    bare.env("NCCL_SRC_TOOLCHAINS_DIR", folder.path())
        .env("CUDA_HOME", folder.path())
        .env_remove("NCCL_SRC_TOOLCHAIN");
    bare.fails_with(&["`cargo nccl toolchain install 13.2`"]);
}

#[test]
fn a_release_that_the_table_lacks_is_taken_by_its_tag() {
    let upstream = Repository::new();
    upstream.0.edit("makefiles/version.mk", ":= 7", ":= 18");
    let commit = upstream.commit_all("released");
    upstream.git(&["tag", "v2.29.18-1"]);
    let plan = |release: &str| {
        let mut plan = cli(&["plan", "--json", "--arch=90", "--release", release]);
        plan.envs(upstream.as_upstream());
        plan
    };
    let found = plan("2.29.18").json();
    assert_eq!((&found["version"], &found["commit"]), (&"2.29.18".into(), &commit.into()));
    plan("2.29.9").fails_with(&["has no `v2.29.9-1`"]);
}

#[test]
fn nvcc_is_asked_whether_a_change_reaches_the_collectives() {
    let collectives = |file: &str, old: &str, new: &str| {
        let fork = Fork::new();
        fork.edit(file, old, new);
        let plan = plan_of(&fork, &nvidias()).args(["--arch=75,90", "--kernels=smoke"]).json();
        let is_merged = plan["passes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|pass| pass["name"] == "merge-hosts" && pass["applied"] == true);
        assert_eq!(is_merged, file.ends_with("/comm.h") || file.ends_with(".cu"), "{file}");
        (compiled(&plan).concat(), plan["cpu_minutes"].as_u64().unwrap())
    };
    let (taken, cheap) =
        collectives("src/include/comm.h", "  uint64_t startMagic;", "  uint64_t startMagic;\n  int site;");
    assert_eq!(taken, "");
    let nop = "  ncclKernelMain<-1, RunWorkNop>";
    let for_one_arch = format!("#if __CUDA_ARCH__ == 900\n__nanosleep(1);\n#endif\n{nop}");
    let fields = ["  uint32_t ginSignalBase;\n", "  int ginSignalCount;\n"];
    for (file, old, new, expected) in [
        ("src/device/common.cu", nop, &*for_one_arch, "src/device/common.cu gives other code for sm_90"),
        (SHARED_HEADER, "NCCL_STEPS 8", "NCCL_STEPS 16", "device.h has changed, and that reaches"),
        (
            "src/include/nccl_device/impl/comm__types.h",
            &fields.concat(),
            &[fields[1], fields[0]].concat(),
            "comm__types.h has changed",
        ),
    ] {
        let (why, cost) = collectives(file, old, new);
        assert!(why.contains(expected) && cost >= cheap, "{why}");
    }
}

#[test]
fn doctor_names_each_nccl_of_an_environment_and_the_one_that_a_program_gets() {
    let folder = scratch();
    let site = environment(folder.path());
    let (library, older) = ("nvidia/nccl/lib", test_tool("nccl-wheel-2.27.7"));
    write(&folder.path().join("main.c"), "void ncclCommGrow(); void* call = ncclCommGrow;");
    let mut link = command("cc");
    link.current_dir(&site).args([
        "-shared",
        "-fPIC",
        "-o",
        "libcaller.so",
        &format!("-Wl,--enable-new-dtags,-rpath,$ORIGIN/{library}"),
    ]);
    link.arg(folder.path().join("main.c")).arg(format!("{library}/libnccl.so.2")).succeeds();
    let doctor = || {
        let mut doctor = cli(&["doctor", "--offline", "--for=env"]);
        doctor.current_dir(folder.path()).env("NVCC", "/nowhere");
        doctor
    };
    contains_all(
        &doctor().outcome().1,
        &[
            "is NCCL 2.29.7+cuda13.2, from nvidia_nccl_cu13-2.29.7",
            "libcaller.so gets NCCL 2.29.7",
            "through RUNPATH",
        ],
    );
    doctor()
        .env("LD_LIBRARY_PATH", older.join(library))
        .fails_with(&["gets NCCL 2.27.7", "through LD_LIBRARY_PATH, which lacks ncclCommGrow"]);
    let record = fs::read_to_string(older.join("nvidia_nccl_cu13-2.27.7.dist-info/RECORD")).unwrap();
    write(&site.join("nvidia_nccl_cu12-2.27.7.dist-info/RECORD"), record);
    doctor().fails_with(&[
        "it is the file of nvidia_nccl_cu13-2.29.7",
        "pip uninstall nvidia_nccl_cu12 nvidia_nccl_cu13",
    ]);
}
