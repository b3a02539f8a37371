//! Life in a Cargo project outside the checkout.

use std::{fs, path::PathBuf, process::Command};

use crate::{dependents::other_nccl, fork::Fork, support::*};

struct Project(tempfile::TempDir);

impl Project {
    /// An application with these features of nccl-sys. Its build script prints the metadata that it gets.
    fn new(features: &str, more_dependencies: &str) -> Self {
        let project = Self(scratch());
        let dependencies = format!("{}\n{more_dependencies}", Self::nccl_sys(features));
        write(
            &project.path("Cargo.toml"),
            format!("[package]\nname = 'app'\nedition = '2024'\n[dependencies]\n{dependencies}"),
        );
        write(
            &project.path("src/main.rs"),
            "fn main() { println!(\"{:?}\", nccl_sys::loaded_library()) }\n#[test] fn loads() { main() }",
        );
        let script = r#"fn main() { for (key, value) in std::env::vars() { if key.starts_with("DEP_") { println!("cargo:warning={key}={value}") } } }"#;
        write(&project.path("build.rs"), script);
        project
    }

    fn nccl_sys(features: &str) -> String {
        format!(
            "nccl-sys = {{ path = {:?}, default-features = false, features = [{features}] }}",
            repository().join("crates/nccl-sys")
        )
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn cargo(&self, arguments: &[&str]) -> Command {
        cargo(self.0.path(), arguments)
    }
}

#[test]
fn with_headers_only_checking_needs_no_cuda_and_linking_names_the_cause() {
    for features in ["'nccl-src', 'bitcode', 'bindgen'", "'nccl-src'", ""] {
        let project = Project::new(features, "");
        let without_cuda = |arguments: &[&str]| {
            let mut cargo = project.cargo(arguments);
            cargo.env("NVCC", "/nowhere").env_remove("NCCL_SRC_ARCHS").env("NCCL_SRC_HEADERS_ONLY", "1");
            cargo
        };
        let messages = without_cuda(&["clippy"]).log();
        let keys = [
            "ROOT",
            "INCLUDE",
            "LIB",
            "ARCHS",
            "KERNELS",
            "LINK_KIND",
            "LINK_LIBS",
            "CUDA_INCLUDE",
            "CUDA_LIB",
            "NVCC",
        ];
        keys.iter().for_each(|key| {
            contains_all(&messages, &[&format!("DEP_NCCL_{key}="), "DEP_NCCL_VERSION_CODE=22907"])
        });
        if features.contains("bindgen") {
            let include = messages.split("DEP_NCCL_INCLUDE=").nth(1).unwrap().lines().next().unwrap();
            let (ours, mut real) = (hashes(include.as_ref()), hashes(&smoke().join("include")));
            real.remove("./nccl_device_wrapper.h");
            assert!(real.iter().all(|(name, hash)| ours.get(name) == Some(hash)), "{ours:?}");
        } else {
            let (linked, _, messages) = without_cuda(&["build"]).outcome();
            assert!(!linked && messages.contains("unset_NCCL_SRC_HEADERS_ONLY_to_link"), "{messages}");
        }
    }
    cli(&["plan", "--arch=90"]).env("CUDA_HOME", "/nowhere").fails_with(&["NCCL_SRC_HEADERS_ONLY=1"]);
}

#[test]
fn the_command_line_fills_the_cache_for_cargo_build_which_then_stays_quiet_and_fresh() {
    let project = Project::new("'nccl-src', 'static', 'all-reduce-sum', 'f32'", "");
    // A file that nothing reads makes this a build that no cache has.
    write(
        &project.path("note.patch"),
        format!("--- /dev/null\n+++ b/note.txt\n@@ -0,0 +1 @@\n+{:?}\n", project.path("")),
    );
    let config = "[env]\nNCCL_SRC_ARCHS = '90'\nNCCL_SRC_KERNELS = 'declared -nvls -symmetric'\nNCCL_SRC_PATCHES = { value = 'note.patch', relative = true }";
    write(&project.path(".cargo/config.toml"), config);
    let command_line = |arguments: &[&str]| {
        let mut command = cli(arguments);
        command.current_dir(project.path("src"));
        command
    };
    contains_all(
        &command_line(&["build", "--prefix=../out"]).log(),
        &["Compiling NCCL", "(smoke; sm_90;", "static"],
    );
    assert_eq!(command_line(&["plan", "--json"]).env("NCCL_SRC_ARCHS", "80").json()["archs"], "sm_80");
    assert_eq!(command_line(&["plan", "--json", "--arch=100"]).json()["archs"], "sm_100");

    let configured = |arguments: &[&str]| {
        let mut cargo = project.cargo(arguments);
        cargo.env_remove("NCCL_SRC_ARCHS").env_remove("NCCL_SRC_KERNELS");
        cargo
    };
    let messages = configured(&["run", "-vv"]).log();
    assert!(
        messages.contains("Cached NCCL 2.29.7 (smoke") && !messages.contains("nccl-src configuring"),
        "{messages}"
    );
    contains_all(
        &messages,
        &[&format!("DEP_NCCL_NVCC={}", planned("nvcc").display()), "DEP_NCCL_CUDA_LIB=/"],
    );
    let messages =
        configured(&["build", "-v"]).env("PATH", format!("{}:/other", std::env::var("PATH").unwrap())).log();
    assert!(messages.contains("Fresh nccl-src") && !messages.contains("Running"), "{messages}");
}

#[test]
fn needs_of_two_libraries_are_joined_and_never_narrow_the_default() {
    let libraries = "one = { path = 'one' }\ntwo = { path = 'two' }";
    let project = Project::new("'nccl-src'", libraries);
    for (name, features) in [("one", "'all-reduce-max', 'i64'"), ("two", "'broadcast', 'reduce-sum', 'bf16'")]
    {
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2024'\n[dependencies]\n{}",
            Project::nccl_sys(features)
        );
        write(&project.path(name).join("Cargo.toml"), manifest);
        write(&project.path(name).join("src/lib.rs"), "");
    }
    for (setting, expected) in
        [("declared", "all_reduce:max:i64,bf16 reduce:sum:i64,bf16 broadcast"), ("", "default")]
    {
        let plan = cli(&["plan", "--json", "--arch=90"])
            .current_dir(project.path(""))
            .env("NCCL_SRC_KERNELS", setting)
            .json();
        assert_eq!(plan["kernels"], expected);
        let messages = project
            .cargo(&["check"])
            .env("NCCL_SRC_HEADERS_ONLY", "1")
            .env("NCCL_SRC_KERNELS", setting)
            .log();
        contains_all(&messages, &[&format!("DEP_NCCL_KERNELS={expected}\n")]);
    }
    let mut prebuilt = project.cargo(&["check"]);
    prebuilt
        .env("NCCL_SRC_PREBUILT", smoke())
        .env_remove("NCCL_SRC_KERNELS")
        .fails_with(&["lacks", "all_reduce:max:i64,bf16"]);
}

#[test]
fn a_terminal_shows_progress_and_warnings_and_none_is_repeated() {
    let (project, fork) = (Project::new("'nccl-src'", ""), Fork::miniature());
    fork.edit("src/device/Makefile", "$(OBJDIR)/tiny.cu.o", "$(OBJDIR)/tiny.cu.o $(OBJDIR)/other.cu.o");
    write(&fork.source.join("src/device/other.cu"), "__global__ void other() {}\n");
    let in_terminal = || {
        let check = project.cargo(&[]);
        let mut script = command("script");
        script.args(["-qec", "cargo check", "/dev/null"]).current_dir(project.path(""));
        script
            .envs(check.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env("NCCL_SRC_KERNELS", "default");
        script
            .env("NCCL_SRC_DIR", &fork.source)
            .env("NCCL_SRC_CACHE", fork.path("cache"))
            .env("RDMA_CORE", "1")
            .succeeds()
    };
    // Cargo would hide a `cargo:warning` of a crate from git or a registry, and would print this one with a version.
    contains_all(
        &in_terminal(),
        &["warning: nccl-src: the variable RDMA_CORE", "NCCL with", "%, about", " left"],
    );
    let again = in_terminal();
    assert!(!["RDMA_CORE", "nccl-src ", " left"].iter().any(|part| again.contains(part)), "{again}");
}

#[test]
fn with_a_build_dir_run_and_test_load_our_library() {
    let project = Project::new("'nccl-src'", "");
    let other = other_nccl(&project.path("other"));
    let with_device_files = ["run", "--features=nccl-sys/bitcode,nccl-sys/ltoir"];
    let in_new_layout = ["run", "-Zbuild-dir-new-layout"];
    for arguments in
        [&["run"][..], &["test", "--", "--nocapture"], &with_device_files, &["run"], &in_new_layout]
    {
        let mut cargo = project.cargo(arguments);
        cargo.envs((arguments == in_new_layout).then_some(("RUSTC_BOOTSTRAP", "1")));
        cargo
            .env("CARGO_BUILD_BUILD_DIR", dependents_target())
            .env("CARGO_TARGET_DIR", project.path("target"));
        let (succeeded, printed, messages) = cargo.env("LD_LIBRARY_PATH", &other).outcome();
        assert!(succeeded, "{messages}");
        let built = messages.split("DEP_NCCL_LIB=").nth(1).unwrap().lines().next().unwrap();
        contains_all(&printed, &[&format!("{built}/libnccl.so.2.29.7")]);
        let ltoir = format!("{built}/libnccl_device.ltoir");
        let has_ltoir = messages.contains(&format!("DEP_NCCL_LTOIR={ltoir}")) && fs::exists(ltoir).unwrap();
        assert_eq!(has_ltoir, arguments == with_device_files);
    }
}

#[test]
fn with_a_build_dir_an_installed_nccl_is_loaded_too_and_no_other() {
    let project = Project::new("", "");
    let mut cargo = project.cargo(&["run"]);
    cargo.env("CARGO_BUILD_BUILD_DIR", dependents_target()).env("CARGO_TARGET_DIR", project.path("target"));
    cargo.env("NCCL_HOME", smoke()).env("LD_LIBRARY_PATH", other_nccl(&project.path("other")));
    contains_all(&cargo.succeeds(), &[smoke().join("lib/libnccl.so.2.29.7").to_str().unwrap()]);
}

#[test]
fn a_build_script_that_uses_nccl_build_follows_cargos_target() {
    let project = Project::new("", "");
    let dependency = format!(
        "nccl-build = {{ path = {:?}, default-features = false }}",
        repository().join("crates/nccl-build")
    );
    write(
        &project.path("Cargo.toml"),
        format!("[package]\nname = 'direct'\nedition = '2024'\n[build-dependencies]\n{dependency}"),
    );
    write(&project.path("src/main.rs"), "fn main() {}");
    write(&project.path("patches/x.patch"), "--- /dev/null\n+++ b/note.txt\n@@ -0,0 +1 @@\n+x\n");
    let script = r#"fn main() {
        assert!(nccl_build::Build::new().patch("patches/x.patch").plan().is_ok());
        let other = nccl_build::Build::new().env("TARGET", "aarch64-apple-darwin").plan().unwrap_err();
        assert!(other.problem().contains("aarch64-apple-darwin"));
    }"#;
    write(&project.path("build.rs"), script);
    project.cargo(&["check"]).env("PWD", "/").succeeds();
    assert!(fs::exists(project.path("Cargo.lock")).unwrap());
}

#[test]
fn a_sys_crate_compiles_a_device_kernel_and_finds_nccl_through_cmake() {
    let mut run = cargo(&repository().join("examples/device-sys"), &["run", "--example=version"]);
    contains_all(
        &run.env("CMAKE", found("CMake")).succeeds(),
        &["NCCL 22907 through CMake", "the kernel is linked"],
    );
}
