use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use serde_json::Value;
use tempfile::TempDir;

pub const CLI: &str = env!("CARGO_BIN_EXE_cargo-nccl");
pub const SHA256: &str = "e67239212c395bfdb398a7519491840d06fdf6b599c299f97c7ed0109777bba1";
pub const SMOKE: [&str; 2] = ["--arch=90", "--kernels=smoke"];

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

pub fn archive() -> PathBuf {
    repository().join("vendor/nccl-2.29.7-1.tar.gz")
}

/// Something that ci/test installed.
pub fn test_tool(name: &str) -> PathBuf {
    let path = repository().join("target/test-tools").join(name);
    assert!(path.exists(), "{} is missing: run ci/test", path.display());
    path
}

pub fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

/// A command that sees no setting of ours but the tests' own cache, and nothing that Cargo set for this test.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars() {
        let is_setting = name.starts_with("NCCL_") && !name.starts_with("NCCL_SRC_TOOLCHAIN");
        let is_cargos = name.starts_with("CARGO_") && name != "CARGO_HOME" || name == "LD_LIBRARY_PATH";
        if is_setting || is_cargos {
            command.env_remove(name);
        }
    }
    static CACHE: LazyLock<PathBuf> =
        LazyLock::new(|| cache_with_archive(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")));
    command.env("NCCL_SRC_CACHE", &*CACHE);
    command
}

/// Puts NCCL's archive in a cache, which may be new.
pub fn cache_with_archive(cache: PathBuf) -> PathBuf {
    let place = cache.join(format!("v1/archives/{SHA256}.tar.gz"));
    if !place.exists() {
        nccl_build::internal::write(&place, fs::read(archive()).unwrap()).unwrap();
    }
    cache
}

pub fn cli(arguments: &[&str]) -> Command {
    let mut command = command(CLI);
    // Outside any Cargo project, whose configuration and features it would follow.
    command.args(arguments).current_dir(std::env::temp_dir());
    command
}

/// Cargo for a dependent of `smoke` kernels. All dependents share one target folder.
pub fn cargo(project: &Path, arguments: &[&str]) -> Command {
    let mut command = command("cargo");
    command.current_dir(project).args(arguments).env("CARGO_TARGET_DIR", dependents_target());
    command
        .env("NCCL_SRC_ARCHS", "90")
        .env("NCCL_SRC_KERNELS", "smoke")
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    command
}

pub fn dependents_target() -> PathBuf {
    repository().join("target/dependents")
}

pub trait Run {
    /// Whether it succeeded, then its stdout and stderr.
    fn outcome(&mut self) -> (bool, String, String);

    #[track_caller]
    fn succeeds(&mut self) -> String {
        let (succeeded, stdout, stderr) = self.outcome();
        assert!(succeeded, "{stdout}\n{stderr}");
        stdout
    }

    /// Its stderr, after it succeeded.
    #[track_caller]
    fn log(&mut self) -> String {
        let (succeeded, stdout, stderr) = self.outcome();
        assert!(succeeded, "{stdout}\n{stderr}");
        stderr
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }

    /// It fails with a fix, without a panic, and says all of `expected`.
    #[track_caller]
    fn fails_with(&mut self, expected: &[&str]) -> String {
        let (succeeded, stdout, stderr) = self.outcome();
        let printed = stdout + &stderr;
        assert!(!succeeded && printed.contains("fix:") && !printed.contains("panicked"), "{printed}");
        contains_all(&printed, expected);
        printed
    }
}

impl Run for Command {
    fn outcome(&mut self) -> (bool, String, String) {
        let output = self.output().unwrap_or_else(|error| panic!("{:?}: {error}", self.get_program()));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        (output.status.success(), text(&output.stdout), text(&output.stderr))
    }
}

#[track_caller]
pub fn contains_all(text: &str, expected: &[&str]) {
    expected.iter().for_each(|part| assert!(text.contains(part), "no `{part}` in:\n{text}"));
}

pub fn write(path: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

pub fn write_script(path: &Path, body: &str) {
    write(path, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

pub fn copy(from: &Path, to: &Path) {
    command("cp").arg("-a").arg(from).arg(to).succeeds();
}

pub fn unpack_source(folder: &Path) -> PathBuf {
    command("tar").arg("xf").arg(archive()).arg("-C").arg(folder).succeeds();
    folder.join("nccl-2.29.7-1")
}

/// The hash of each file below `folder`.
pub fn hashes(folder: &Path) -> BTreeMap<String, String> {
    let listed = command("find")
        .current_dir(folder)
        .args([".", "-type", "f", "-exec", "sha256sum", "{}", "+"])
        .succeeds();
    listed.lines().map(|line| (line[66..].to_owned(), line[..64].to_owned())).collect()
}

/// Builds into a folder that outlives the test.
pub fn build(name: &str, arguments: &[&str]) -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    cli(&["build", "--prefix"]).arg(&prefix).args(arguments).succeeds();
    prefix
}

/// `smoke` for sm_90, with the static library and the bitcode.
pub fn smoke() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> =
        LazyLock::new(|| build("smoke", &[SMOKE[0], SMOKE[1], "--static", "--bitcode"]));
    &PREFIX
}

/// The path of the bundle or wheel.
pub fn pack(prefix: &Path, output: &Path, arguments: &[&str]) -> String {
    cli(&["pack", "--output"]).arg(output).arg(prefix).args(arguments).succeeds().trim().to_owned()
}

/// A tool's path, as `plan --json` has it.
pub fn planned(field: &str) -> PathBuf {
    static PLAN: LazyLock<Value> = LazyLock::new(|| cli(&["plan", "--json"]).args(SMOKE).json());
    PLAN[field].as_str().unwrap().into()
}

pub fn cuda_root() -> PathBuf {
    planned("nvcc").ancestors().nth(2).unwrap().to_owned()
}

/// The program that `doctor` found for `subject`.
pub fn found(subject: &str) -> PathBuf {
    // With no compiler to try, it answers at once.
    let report = cli(&["doctor", "--json"]).args(SMOKE).env("NVCC", "/nowhere").outcome().1;
    let report: Value = serde_json::from_str(&report).unwrap();
    let check =
        report["checks"].as_array().unwrap().iter().find(|check| check["subject"] == subject).unwrap();
    Path::new(check["detail"].as_str().unwrap().split(" (").next().unwrap()).canonicalize().unwrap()
}

/// The names of the passes that declined, by a plan or a manifest.
pub fn declined(json: &Value) -> Vec<&str> {
    let passes = json["passes"].as_array().unwrap();
    assert_eq!(passes.len(), 7);
    passes.iter().filter(|pass| pass["applied"] == false).map(|pass| pass["name"].as_str().unwrap()).collect()
}

/// Those that decline for any tree but the tested release.
pub const FOR_TESTED_HEADERS: [&str; 2] = ["merge-hosts", "precompile"];

/// The log that a build named on stderr.
pub fn log_of(stderr: &str) -> String {
    fs::read_to_string(stderr.lines().find_map(|line| line.trim().strip_prefix("Logging to ")).unwrap())
        .unwrap()
}

/// The objects that a build compiled, from the table at the end of its log.
pub fn compiled_objects(stderr: &str) -> Vec<String> {
    let log = log_of(stderr);
    let rows = log.split_once("name of each job:\n").unwrap().1.lines();
    rows.filter_map(|row| Some(row.split('\t').nth(2)?.rsplit('/').next()?.to_owned()))
        .filter(|name| name.ends_with(".o") || name.ends_with(".cubin"))
        .collect()
}

/// Runs `script` as root in new namespaces, where it can mount, and has no network.
pub fn isolated(script: &str) -> Command {
    let mut command = command("unshare");
    command.args(["--map-root-user", "--mount", "--net", "sh", "-ec", script, "isolated"]);
    command
}

pub fn cuobjdump(arguments: &[&str], file: &Path) -> String {
    let bin = test_tool("cuobjdump/nvidia/cu13/bin");
    command(bin.join("cuobjdump")).env("PATH", &bin).args(arguments).arg(file).succeeds()
}

pub fn architectures(library: &Path) -> Vec<String> {
    // The PTX of relocatable code is not in the linked image.
    let listed = cuobjdump(&["--all-fatbin", "--list-elf", "--list-ptx"], library);
    let mut archs: Vec<_> =
        listed.lines().filter_map(|line| Some(line[line.find("sm_")?..].to_owned())).collect();
    archs.sort();
    archs.dedup();
    archs
}

pub fn dynamic_section(file: &Path) -> String {
    command("readelf").arg("-d").arg(file).succeeds()
}

/// Each exported symbol, after its kind.
pub fn exports(library: &Path) -> Vec<String> {
    let listed = command("nm").args(["-D", "--defined-only"]).arg(library).succeeds();
    listed.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}

/// Whether a file, or any below a folder, holds `text`.
#[track_caller]
pub fn holds(path: &Path, text: &str) -> bool {
    let status = command("grep").args(["-rqF", "--", text]).arg(path).status().unwrap().code();
    assert!(matches!(status, Some(0 | 1)), "grep cannot read {}", path.display());
    status == Some(0)
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let met = (0..30_000)
        .any(|_| condition() || (std::thread::sleep(std::time::Duration::from_millis(10)), false).1);
    assert!(met, "gave up waiting until {what}");
}
