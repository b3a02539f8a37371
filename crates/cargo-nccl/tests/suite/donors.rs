//! Device code is taken from another library only where nothing that went into it has changed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{consumers::c_program_through_flags, fork::Fork, git::Repository, support::*};

const HOST_PATCH: &str = "--- a/src/misc/argcheck.cc\n+++ b/src/misc/argcheck.cc\n@@ -1,1 +1,2 @@\n\
    +extern \"C\" __attribute__((visibility(\"default\"))) int ncclPatched() { return 1; }\n \
    /*************************************************************************\n";
pub const SHARED_HEADER: &str = "src/include/device.h";

/// As pip has installed it.
pub fn nvidias() -> PathBuf {
    test_tool("nccl-wheel")
}

/// It has our fixes, and symmetric kernels.
fn ours() -> PathBuf {
    build("symmetric", &["--arch=90", "--kernels=all_gather -nvls"])
}

pub fn plan_with(donor: &Path) -> Command {
    let mut plan = cli(&["plan", "--json", "--kernels-from"]);
    plan.arg(donor);
    plan
}

pub fn plan_of(fork: &Fork, donor: &Path) -> Command {
    let mut plan = plan_with(donor);
    plan.arg("--source-dir").arg(&fork.source);
    plan
}

/// A line for each module that is not taken, but for that of the one-rank kernels, which never is.
pub fn compiled(json: &Value) -> Vec<String> {
    let modules = json["modules"].as_array().unwrap();
    assert_eq!(modules[0]["name"], "collectives");
    let compiled = modules.iter().filter(|module| module["taken"] == false && module["name"] != "onerank.cu");
    compiled.map(|module| ["name", "reason"].map(|key| module[key].as_str().unwrap()).join(": ")).collect()
}

/// The hashes of a library's images for one architecture.
fn images(library: &Path, arch: &str) -> Vec<String> {
    let folder = scratch();
    let mut extract = command(test_tool("cuobjdump/nvidia/cu13/bin/cuobjdump"));
    extract.current_dir(folder.path()).args(["-xelf", arch]).arg(library).succeeds();
    hashes(folder.path()).into_values().collect()
}

fn patched_build(folder: &Path, prefix: &str) -> Command {
    write(&folder.join("host.patch"), HOST_PATCH);
    let mut build =
        cli(&["build", "--patches=host.patch", "--label=site1", "--static", "--offline", "--prefix", prefix]);
    build.current_dir(folder).args(SMOKE).arg("--kernels-from").arg(nvidias());
    build
}

#[test]
fn a_host_patch_is_compiled_and_nvidias_collectives_are_taken_whole() {
    let folder = scratch();
    patched_build(folder.path(), "out").succeeds();
    let (prefix, donor) = (folder.path().join("out"), nvidias().join("nvidia/nccl/lib/libnccl.so.2"));
    let (library, mut exported) = (prefix.join("lib/libnccl.so"), exports(&prefix.join("lib/libnccl.so")));
    let given = exports(&donor);
    exported.retain(|name| !given.contains(name));
    assert_eq!(
        (exported, c_program_through_flags(&prefix)),
        (vec!["T ncclPatched".into()], "NCCL 22907\n".into())
    );
    assert_eq!(architectures(&library), ["sm_90.cubin"]);
    let (found, given) = (images(&library, "sm_90"), images(&donor, "sm_90"));
    assert_eq!((found.len(), found.iter().filter(|image| given.contains(image)).count()), (2, 1));

    let manifest = cli(&["inspect", "--json", &pack(&prefix, folder.path(), &["--wheel"])]).json();
    let sha256 = command("sha256sum").arg(&donor).succeeds()[..64].to_owned();
    assert_eq!(
        (compiled(&manifest), &manifest["plan"]["donor"]["sha256"]),
        (vec![], &sha256.as_str().into())
    );
    assert!(holds(&prefix.join("share/nccl-src/sbom.cdx.json"), &sha256));
    contains_all(&cli(&["inspect"]).arg(&library).succeeds(), &[&sha256, "2.29.7+cuda13"]);
    assert_eq!(patched_build(folder.path(), "again").arg("--json").json()["compiled"], false);
    let afresh = plan_with(&prefix).json();
    assert_eq!((compiled(&afresh), &afresh["donor"]["first"]["sha256"]), (vec![], &sha256.as_str().into()));
    assert!(!afresh["patches"].to_string().contains("host.patch"));
    plan_with(smoke()).env("NCCL_SRC_PREBUILT", &prefix).fails_with(&["lacks", "the donor"]);
}

#[test]
fn the_donor_gives_the_architectures_and_kernels_and_our_fixes_still_hold() {
    let plan = plan_with(&nvidias()).json();
    assert_eq!(
        (&plan["archs"], &plan["kernels"]),
        (&"sm_75 sm_80 sm_90 sm_100 sm_110 sm_120".into(), &"all".into())
    );
    let compiled = compiled(&plan);
    assert_eq!(compiled.len(), plan["modules"].as_array().unwrap().len() - 2);
    assert!(
        compiled.len() > 20
            && compiled.iter().all(|line| line.starts_with("symmetric/") && line.contains("our fix"))
    );
}

#[test]
fn a_comment_in_a_shared_header_takes_every_module() {
    let fork = Fork::new();
    fork.edit(SHARED_HEADER, "#define NCCL_STEPS 8", "/* A\n new */\n#define NCCL_STEPS 8 // comment.");
    let plan = plan_of(&fork, &ours()).json();
    assert_eq!((compiled(&plan), plan["modules"].as_array().unwrap().len()), (vec![], 4));
}

#[test]
fn symmetric_kernels_are_taken_from_a_donor_that_has_our_fixes() {
    let donor = ours();
    let prefix = build("taken", &["--kernels-from", donor.to_str().unwrap()]);
    let [found, given] = [&prefix, &donor].map(|prefix| images(&prefix.join("lib/libnccl.so"), "sm_90"));
    assert!(
        given.len() > 1 && given.iter().all(|image| found.contains(image)) && found.len() == given.len() + 1
    );
    assert_eq!(c_program_through_flags(&prefix), "NCCL 22907\n");
}

#[test]
fn each_change_that_reaches_device_code_compiles_the_modules_that_it_reaches() {
    let donor = ours();
    let fields = [
        "  struct ncclRing ring;\n  struct ncclTree tree;\n",
        "  struct ncclTree tree;\n  struct ncclRing ring;\n",
    ];
    let collectives = ["collectives"];
    let symmetric = ["symmetric/all_gather.cu", "symmetric/all_gather_gin.cu"];
    let all = [&collectives[..], &symmetric].concat();
    let generator = "src/device/generate.py";
    for (file, [old, new], reached, reason) in [
        (SHARED_HEADER, fields, &all[..], "device.h has changed"),
        (SHARED_HEADER, ["NCCL_STEPS 8", "NCCL_STEPS 16"], &all, "device.h has changed"),
        (
            generator,
            [r#"all_protos = ["LL","LL128","SIMPLE"]"#, r#"all_protos = ["LL128","LL","SIMPLE"]"#],
            &collectives,
            "has changed",
        ),
        ("src/device/Makefile", ["NVCUFLAGS += ", "NVCUFLAGS += -DSITE "], &collectives, "-DSITE is new"),
        (
            "src/device/symmetric/all_gather_gin.cuh",
            ["#include", "struct Site;\n#include"],
            &symmetric[1..],
            "has changed",
        ),
    ] {
        let fork = Fork::new();
        fork.edit(file, old, new);
        let compiled = compiled(&plan_of(&fork, &donor).arg("--build-system=make").json());
        assert_eq!(
            Vec::from_iter(compiled.iter().map(|line| line.split(':').next().unwrap())),
            reached,
            "{file}"
        );
        compiled.iter().for_each(|line| contains_all(line, &[reason]));
    }

    let flagged = compiled(&plan_with(&donor).env("NVCC_APPEND_FLAGS", "-DSITE").json());
    assert!(flagged.len() == all.len() && flagged.iter().all(|line| line.contains("-DSITE")), "{flagged:?}");
    // Only the system's own headers name this one.
    let fork = Fork::new();
    write(&fork.source.join("src/include/features.h"), "#include_next <features.h>\n");
    contains_all(
        &plan_of(&fork, &donor).log(),
        &["warning: the collectives are compiled", "features.h may hide"],
    );
    contains_all(
        &compiled(&plan_with(&donor).arg("--kernels=smoke").json())[0],
        &["the donor lacks", "AllReduce"],
    );
}

#[test]
fn a_bundle_a_wheel_and_the_library_in_a_prefix_are_one_donor() {
    let (folder, prefix) = (scratch(), ours());
    let packed = [&[][..], &["--wheel"]].map(|flags| PathBuf::from(pack(&prefix, folder.path(), flags)));
    let key = plan_with(&prefix).json()["key"].clone();
    for donor in packed.iter().chain([&prefix.join("lib/libnccl.so")]) {
        assert_eq!(plan_with(donor).json()["key"], key, "{}", donor.display());
    }
    let mut wheel = fs::read(&packed[1]).unwrap();
    let middle = wheel.len() / 2;
    wheel[middle] ^= 1;
    write(&packed[1], wheel);
    plan_with(&packed[1]).fails_with(&["damaged"]);
    fs::copy(prefix.join("lib/libnccl.so"), folder.path().join("lone.so")).unwrap();
    plan_with(&folder.path().join("lone.so")).fails_with(&["name its prefix"]);
}

#[test]
fn an_unfit_or_damaged_donor_is_refused_before_anything_compiles() {
    let folder = scratch();
    let refuses = |donor: &Path, arguments: &[&str], expected: &[&str]| {
        let mut build = cli(&["build", "--prefix=out", "--kernels-from"]);
        let printed = build
            .arg(donor)
            .args(arguments)
            .env("NVCC", planned("nvcc"))
            .current_dir(folder.path())
            .fails_with(expected);
        assert!(printed.contains("--kernels-from") && !printed.contains("Compiling"), "{printed}");
    };
    refuses(
        &test_tool("nccl-wheel-2.27.7"),
        &["--release=2.29.7"],
        &["it is NCCL 2.27.7, and the source is 2.29.7"],
    );
    refuses(smoke(), &["--option=TRACE=1"], &["its options are none", "TRACE=1"]);
    refuses(smoke(), &["--arch=80"], &["machine code for sm_90", "sm_80"]);
    refuses(smoke(), &["--arch=9.0+PTX"], &["compute_90"]);
    refuses(smoke(), &["--arch=all 100"], &["asks for sm_100"]);
    refuses(smoke(), &["--stock"], &["--stock"]);
    refuses(folder.path(), &[], &["holds no NCCL"]);
    refuses(&folder.path().join("nowhere"), &[], &["cannot read"]);

    // Each is NVIDIA's library with one change.
    let whole = fs::read(nvidias().join("nvidia/nccl/lib/libnccl.so.2")).unwrap();
    let (file, place) = (folder.path().join("nvidia/nccl/lib/libnccl.so.2"), |text: &[u8]| {
        memchr::memmem::rfind(&whole, text).unwrap()
    });
    let refuses_with = |start: usize, bytes: &[u8], expected: &[&str]| {
        write(&file, [&whole[..start], bytes, &whole[start + bytes.len()..]].concat());
        refuses(folder.path(), &["--arch=75"], expected);
    };
    refuses_with(
        place(b"NCCL version 2.29.7+cuda") + 24,
        b"12",
        &["built with CUDA 12", "toolkit of CUDA 12"],
    );
    refuses_with(18, &[183], &["it is for aarch64"]);
    let collectives = place(b"\x50\xed\x55\xba\x01\x00\x10\x00");
    refuses_with(collectives + 80, &[0; 4096], &["damaged", "sm_75 cannot be unpacked"]);
    copy(&nvidias().join("nvidia_nccl_cu13-2.29.7.dist-info"), folder.path());
    refuses_with(whole.len() - 1, &[0xff], &["damaged", "its installer lists"]);
    write(&file, &whole[..whole.len() / 2]);
    fs::rename(&file, folder.path().join("cut.so")).unwrap();
    refuses(&folder.path().join("cut.so"), &[], &["damaged"]);
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn a_build_script_and_another_cache_give_the_same_bytes() {
    let folder = scratch();
    patched_build(folder.path(), "out").succeeds();
    let mut run = cargo(&repository().join("examples/version"), &["run"]);
    run.env("NCCL_SRC_KERNELS_FROM", nvidias()).env("NCCL_SRC_PATCHES", folder.path().join("host.patch"));
    run.env("NCCL_SRC_LABEL", "site1").env("NCCL_SRC_CACHE", folder.path().join("cache"));
    let printed = run.env("NCCL_SRC_OFFLINE", "1").succeeds();
    let built = printed.split_whitespace().nth(3).unwrap();
    assert!(fs::read(built).unwrap() == fs::read(folder.path().join("out/lib/libnccl.so")).unwrap());
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn git_bisect_finds_the_commit_by_the_manuals_script() {
    let repository = Repository::of(Fork::new());
    let commit = |line: &str| {
        repository.0.append("src/misc/argcheck.cc", &format!("{line}\n"));
        repository.commit_all(line)
    };
    let good = commit("int good;");
    let fault = "extern \"C\" __attribute__((visibility(\"default\"))) void ncclFault() {}";
    let commits = ["int first;", "int second;", fault, "int last;"].map(commit);
    repository.git(&["bisect", "start", "HEAD", &good]);
    let test = "import ctypes; exit(hasattr(ctypes.CDLL('libnccl.so.2'), 'ncclFault'))";
    let mut bisect = command("git");
    bisect
        .current_dir(&repository.0.source)
        .args(["bisect", "run"])
        .arg(crate::support::repository().join("examples/bisect/step.sh"));
    bisect.args(["python3", "-c", test]).env("NCCL_SRC_KERNELS_FROM", nvidias());
    bisect.env("NCCL_SRC_ARCHS", "90").env("NCCL_SRC_KERNELS", "smoke");
    let path = format!("{}:{}", Path::new(CLI).parent().unwrap().display(), std::env::var("PATH").unwrap());
    contains_all(&bisect.env("PATH", path).succeeds(), &[&format!("{} is the first bad commit", commits[2])]);
}
