//! The crates as users get them: packaged, vendored, and from git.

use std::{fs, path::Path};

use crate::support::*;

const CRATES: [&str; 5] = [
    "nccl-src-0.1.0+2.29.7",
    "nccl-build-0.1.0",
    "nccl-sys-0.1.0",
    "cargo-nccl-0.1.0",
    "nccl-conformance-0.1.0",
];

/// A new project outside the checkout, whose dependency on nccl-sys is `source`.
fn new_project(folder: &Path, source: &str) {
    let dependency = format!("nccl-sys = {{ {source}, default-features = false, features = ['nccl-src'] }}");
    write(
        &folder.join("Cargo.toml"),
        format!("[package]\nname = 'app'\nedition = '2024'\n[dependencies]\n{dependency}\n"),
    );
    write(
        &folder.join("src/main.rs"),
        "fn main() { println!(\"{}\", nccl_sys::check_loaded_library().unwrap().version_code) }",
    );
}

/// The cache in which `smoke` has been built.
fn cache_with_smoke() -> String {
    build("smoke-shared", &SMOKE);
    cli(&["cache", "--json"]).json()["folder"].as_str().unwrap().to_owned()
}

fn use_folder_as_registry(project: &Path, folder: &Path) {
    let config =
        format!("[source.crates-io]\nreplace-with = 'folder'\n[source.folder]\ndirectory = {folder:?}\n");
    write(&project.join(".cargo/config.toml"), config);
}

fn installed_cli_plans(folder: &Path, source: &[&str]) {
    cargo(folder, &["install", "--debug", "--root", "installed"]).args(source).succeeds();
    let path = format!("{}:{}", folder.join("installed/bin").display(), std::env::var("PATH").unwrap());
    assert_eq!(cargo(folder, &["nccl", "plan", "--json"]).env("PATH", path).json()["kernels"], "smoke");
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn packaged_crates_install_and_build_vendored_with_no_network_and_read_only_sources() {
    let folder = scratch();
    let registry = folder.path().join("registry");
    let messages = command(repository().join("ci/package"))
        .args(["--no-verify", "--target-dir"])
        .arg(dependents_target())
        .log();
    assert!(!messages.contains("manifest has no"), "{messages}");
    cargo(&repository(), &["vendor", "--locked"]).arg(&registry).succeeds();
    for name in CRATES {
        let package = dependents_target().join(format!("package/{name}.crate"));
        assert!(fs::metadata(&package).unwrap().len() < 10_000_000);
        command("tar").arg("xf").arg(&package).arg("-C").arg(&registry).succeeds();
        let checksum = &command("sha256sum").arg(&package).succeeds()[..64];
        write(
            &registry.join(name).join(".cargo-checksum.json"),
            format!(r#"{{"files":{{}},"package":"{checksum}"}}"#),
        );
        assert!(
            ["LICENSE-MIT", "LICENSE-APACHE", "README.md"]
                .iter()
                .all(|file| registry.join(name).join(file).is_file())
        );
    }
    assert!(registry.join(CRATES[0]).join("docs/kernels.md").is_file());
    assert!(CRATES.iter().all(|name| holds(&registry.join(name), "/crate/nccl-src/latest/source/docs/")));
    let project = folder.path().join("app");
    new_project(&project, "version = '0.1'");
    use_folder_as_registry(&project, &registry);
    cargo(&project, &["vendor", "--respect-source-config"]).succeeds();
    write(&folder.path().join("home/config.toml"), fs::read(project.join(".cargo/config.toml")).unwrap());
    let config = folder.path().join("home/config.toml");
    installed_cli_plans(folder.path(), &["cargo-nccl", "--config", config.to_str().unwrap()]);

    // No network, no Cargo home, no archive in any cache, and a cache that cannot be written.
    use_folder_as_registry(&project, &project.join("vendor"));
    let mut offline = isolated("mount --bind -o ro vendor vendor; exec cargo run --offline");
    offline
        .current_dir(&project)
        .env("CARGO_HOME", folder.path().join("empty"))
        .env("XDG_CACHE_HOME", project.join("vendor"));
    let builders = ["CMake", "Ninja or Make"].map(|tool| found(tool).parent().unwrap().display().to_string());
    offline
        .env("PATH", format!("{}:{}", builders.join(":"), std::env::var("PATH").unwrap()))
        .env("NVCC", planned("nvcc"));
    let (succeeded, printed, log) =
        offline.env("NCCL_SRC_ARCHS", "90").env("NCCL_SRC_KERNELS", "smoke").outcome();
    assert!(succeeded && printed == "22907\n", "{log}");

    // It was compiled under OUT_DIR, with Cargo's jobserver, and is the same library.
    let library = command("find")
        .arg(project.join("target"))
        .args(["-path", "*/out/nccl/lib/libnccl.so.2.29.7"])
        .succeeds();
    assert!(fs::read(library.trim()).unwrap() == fs::read(smoke().join("lib/libnccl.so")).unwrap());
}

/// Commits the checkout as it is to a new repository, and returns its URL.
fn commit_to_git(folder: &tempfile::TempDir) -> String {
    let commit = "git -C \"$1\" ls-files -z --cached --others --exclude-standard | tar -C \"$1\" --null --ignore-failed-read -cT - | tar x
        git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test";
    fs::create_dir(folder.path().join("repository")).unwrap();
    command("sh")
        .current_dir(folder.path().join("repository"))
        .args(["-ec", commit, "sh"])
        .arg(repository())
        .succeeds();
    format!("file://{}/repository", folder.path().display())
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn the_command_line_installs_from_git() {
    let folder = scratch();
    installed_cli_plans(folder.path(), &["--locked", "--git", &commit_to_git(&folder), "cargo-nccl"]);
}

#[test]
fn a_clone_cannot_be_packaged_without_the_script() {
    let folder = scratch();
    commit_to_git(&folder);
    let mut package = cargo(&folder.path().join("repository"), &["package", "--workspace", "--no-verify"]);
    let (succeeded, _, messages) = package.outcome();
    assert!(!succeeded && messages.contains("ci/package"), "{messages}");
}

#[test]
fn a_git_dependency_builds_and_its_warnings_are_seen() {
    let folder = scratch();
    let url = commit_to_git(&folder);
    new_project(&folder.path().join("app"), &format!("git = '{url}'"));
    // Git has no archive, so the user names one. A cache of their own holds no other.
    let run = |archive: &Path| {
        let mut run = cargo(&folder.path().join("app"), &["run"]);
        run.env("NCCL_SRC_CACHE", folder.path().join("cache"))
            .env("NCCL_SRC_ARCHIVE", archive)
            .env("RDMA_CORE", "1");
        run
    };
    run(Path::new("")).fails_with(&["`download` feature is off", "NCCL_SRC_ARCHIVE"]);
    let (succeeded, printed, messages) = run(&archive()).env("NCCL_SRC_CACHE", cache_with_smoke()).outcome();
    assert!(succeeded && printed == "22907\n", "{messages}");
    // Cargo hides the warnings that such a crate's build script prints.
    contains_all(&messages, &["warning: nccl-src: the variable RDMA_CORE"]);
}
