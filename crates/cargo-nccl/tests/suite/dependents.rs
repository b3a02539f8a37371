//! Rust programs that depend on nccl-src and nccl-sys.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    downloads::{Reply, Server},
    support::*,
};

fn version_example(arguments: &[&str]) -> Command {
    cargo(&repository().join("examples/version"), arguments)
}

/// A libnccl.so.2 of another version, such as a system might have.
pub fn other_nccl(folder: &Path) -> PathBuf {
    let source = "int ncclGetVersion(int* v) { *v = 22803; return 0; }\nchar* ncclGetErrorString(int e) { return \"NCCL version 2.28.3\"; }";
    write(&folder.join("other.c"), source);
    write(
        &folder.join("include/nccl.h"),
        "#define NCCL_MAJOR 2\n#define NCCL_MINOR 28\n#define NCCL_PATCH 3\n",
    );
    fs::create_dir(folder.join("lib")).unwrap();
    let flags = ["-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "other.c", "-o", "lib/libnccl.so.2"];
    command("cc").current_dir(folder).args(flags).succeeds();
    folder.join("lib")
}

#[test]
fn shared_and_static_dependents_run_with_cargo_and_without() {
    let program = dependents_target().join("debug/version");
    let out_dir = format!("NCCL 22907 from {}/debug/build/nccl-src-", dependents_target().display());
    contains_all(
        &version_example(&["run", "--features=bitcode"]).succeeds(),
        &[&out_dir, "`smoke` for sm_90", "bytes of bitcode"],
    );
    let again = version_example(&["build", "--features=bitcode", "-v"]).log();
    assert!(again.contains("Fresh nccl-src") && !again.contains("Running"), "{again}");

    // By the rpath of its build.rs: where it was built, and next to itself.
    contains_all(&command(&program).succeeds(), &[&out_dir]);
    let folder = scratch();
    copy(&program, folder.path());
    let built = command(&program).succeeds().split_whitespace().nth(3).unwrap().to_owned();
    fs::copy(built, folder.path().join("libnccl.so.2")).unwrap();
    let nearby = format!("NCCL 22907 from {}/libnccl.so.2", folder.path().display());
    contains_all(&command(folder.path().join("version")).succeeds(), &[&nearby]);

    let other = other_nccl(folder.path()).join("libnccl.so.2");
    command(&program).env("LD_PRELOAD", other).fails_with(&["(NCCL 22803) was loaded"]);

    let linked_in = format!("NCCL 22907 from {}\n", program.display());
    contains_all(&version_example(&["run", "--features=static"]).succeeds(), &[&linked_in]);
}

/// A -sys crate of someone else's, with no rpath, that reads our metadata.
#[test]
fn metadata_reaches_a_sys_crate_and_our_library_wins_over_another() {
    let folder = scratch();
    let dependency = format!(
        "nccl-src = {{ path = {:?}, default-features = false, features = ['bitcode'] }}",
        repository()
    );
    write(
        &folder.path().join("Cargo.toml"),
        format!(
            "[package]\nname = 'their-sys'\nlinks = 'nccl'\nedition = '2024'\n[dependencies]\n{dependency}"
        ),
    );
    let build_script = r#"fn main() {
        let get = |key: &str| std::env::var(format!("DEP_NCCL_SRC_{key}")).unwrap();
        for file in [get("ROOT") + "/share/nccl-src/manifest.json", get("INCLUDE") + "/nccl.h", get("LIB") + "/libnccl.so",
                     get("CUDA_INCLUDE") + "/cuda_runtime.h", get("BITCODE")] {
            assert!(std::path::Path::new(&file).is_file(), "{file}");
        }
        assert_eq!(["VERSION", "ARCHS", "KERNELS", "LINK_KIND"].map(get), ["2.29.7", "sm_90", "smoke", "dylib"]);
        get("LINK_LIBS").split(' ').for_each(|library| println!("cargo:rustc-link-lib={library}"));
    }"#;
    write(&folder.path().join("build.rs"), build_script);
    let program = r#"unsafe extern "C" { fn ncclGetVersion(version: &mut i32) -> u32; }
        fn main() { let mut version = 0; unsafe { ncclGetVersion(&mut version) }; println!("{version}"); }
        #[test] fn loads() { main() }"#;
    write(&folder.path().join("src/main.rs"), program);
    let other = other_nccl(folder.path());
    for arguments in [&["run"][..], &["test", "--", "--nocapture"]] {
        contains_all(&cargo(folder.path(), arguments).env("LD_LIBRARY_PATH", &other).succeeds(), &["22907"]);
    }
}

#[test]
fn a_build_scripts_error_is_short_and_docs_rs_compiles_nothing() {
    let printed =
        version_example(&["build"]).env("NCCL_SRC_KERNELS", "smoek").fails_with(&["did you mean `smoke`"]);
    assert!(!printed.contains("rerun-if"), "{printed}");
    // This error repeats the whole value. Its second line must stay part of the error.
    let mut injected = version_example(&["build"]);
    injected
        .env("NCCL_SRC_DEBUG_INFO", "x\ncargo:rustc-cfg=injected")
        .fails_with(&[": cargo:rustc-cfg=injected`"]);
    for features in ["--features=bitcode", "--no-default-features"] {
        let mut docs = version_example(&["check", features]);
        docs.env("DOCS_RS", "1").env("NVCC", "/nowhere").env("NCCL_SRC_CACHE", "off").succeeds();
    }
}

#[test]
fn an_installed_nccl_is_found_or_the_places_are_listed() {
    let run = |features: &str| version_example(&["run", "--no-default-features", "--features", features]);
    let ours = format!("NCCL 22907 from {}/lib/", smoke().display());
    for variables in [
        vec![("NCCL_HOME", smoke().to_owned())],
        vec![("NCCL_ROOT", smoke().to_owned())],
        vec![("NCCL_INCLUDE_PATH", smoke().join("include")), ("NCCL_LIB_PATH", smoke().join("lib"))],
        vec![("PKG_CONFIG_PATH", smoke().join("lib/pkgconfig"))],
        vec![("CONDA_PREFIX", smoke().to_owned())],
    ] {
        contains_all(&run("").envs(variables).succeeds(), &[&ours]);
    }
    contains_all(&run("static").env("NCCL_HOME", smoke()).succeeds(), &["NCCL 22907 from", "debug/version"]);
    let wheel = test_tool("nccl-wheel");
    contains_all(
        &run("").env("PYTHONPATH", &wheel).succeeds(),
        &[&format!("NCCL 22907 from {}", wheel.display())],
    );

    let folder = scratch();
    let mut mixed = run("");
    mixed.env("NCCL_INCLUDE_PATH", smoke().join("include")).env("NCCL_LIB_PATH", other_nccl(folder.path()));
    mixed.fails_with(&["nccl.h is 2.29.7", "libnccl.so.2 is 2.28.3"]);
    let hidden = r#"for header in /usr/include/nccl.h /usr/local/include/nccl.h; do
        if [ -e $header ]; then mount --bind /dev/null $header; fi; done; exec cargo build --offline --no-default-features"#;
    let mut nowhere = isolated(hidden);
    nowhere.current_dir(repository().join("examples/version")).env("CARGO_TARGET_DIR", dependents_target());
    nowhere.env("CARGO_PROFILE_DEV_DEBUG", "false").fails_with(&[
        "NCCL_HOME",
        "pkg-config",
        "conda",
        "(/usr/local)",
        "`nccl-src` feature",
    ]);
}

#[test]
fn a_dependent_builds_from_a_bundle_with_no_toolkit_in_reach() {
    let folder = scratch();
    let packed = cli(&["pack", "--json", "--output"]).arg(folder.path()).arg(smoke()).json();
    let bundle = packed["path"].as_str().unwrap();
    // Every way to a toolkit, CMake or Python is closed.
    for tool in ["nvcc", "cmake", "python3"] {
        write_script(&folder.path().join("bin").join(tool), "exit 1");
    }
    let path = format!("{}:{}", folder.path().join("bin").display(), std::env::var("PATH").unwrap());
    let bare = |mut command: Command, prebuilt: &str| {
        command.env("PATH", &path).env("XDG_CACHE_HOME", folder.path()).env("NCCL_SRC_PREBUILT", prebuilt);
        command
    };
    let run = version_example(&["run", "--features=static,bitcode"]);
    contains_all(&bare(run, bundle).succeeds(), &["NCCL 22907"]);

    let server = Server::new(vec![Reply::Body(fs::read(bundle).unwrap())]);
    let mut install = cli(&["build", "--sha256", packed["sha256"].as_str().unwrap(), "--prefix"]);
    install.arg(folder.path().join("out")).args(SMOKE).env("NO_PROXY", "127.0.0.1");
    bare(install, &format!("http://{}/bundle", server.address)).succeeds();
    assert_eq!(hashes(&folder.path().join("out")), hashes(smoke()));
}

#[test]
fn cudarc_reaches_our_library_in_its_three_modes() {
    let stub = cuda_root().join("lib/stubs");
    let loadable = scratch();
    copy(&stub.join("libcuda.so").canonicalize().unwrap(), &loadable.path().join("libcuda.so.1"));
    let libstdcxx = command("c++").arg("-print-file-name=libstdc++.a").succeeds();
    let static_folders = [
        smoke().join("lib"),
        smoke().join("lib/nccl-src"),
        Path::new(libstdcxx.trim()).parent().unwrap().to_owned(),
    ];
    for (mode, expected) in
        [("dlopen", "/build/nccl-src-"), ("dynamic", "/build/nccl-src-"), ("static", "this program")]
    {
        let arguments = ["run", "--no-default-features", "--features", mode, "--", "version"];
        let mut run = cargo(&repository().join("examples/cudarc"), &arguments);
        run.env("LIBRARY_PATH", &stub).env("LD_LIBRARY_PATH", loadable.path());
        if mode == "static" {
            let flags = static_folders.each_ref().map(|folder| format!("-L{}", folder.display()));
            run.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        }
        contains_all(&run.succeeds(), &["NCCL 22907 from", expected]);
    }
}

#[test]
fn a_sys_crate_with_an_optional_feature_runs_with_it_on_and_off() {
    let installed = test_tool("nccl-wheel-2.27.7/nvidia/nccl/lib");
    for (features, expected) in [("--features=nccl-src", "NCCL 22907\n"), ("--features=", "NCCL 22707\n")] {
        let mut build =
            cargo(&repository().join("examples/optional-sys"), &["build", "--examples", features]);
        build.env("NCCL_LIB_PATH", &installed).succeeds();
        assert_eq!(command(dependents_target().join("debug/examples/optional-version")).succeeds(), expected);
    }
}

#[test]
fn headers_only_with_no_source_at_hand_says_that_the_header_is_missing() {
    let (folder, warnings) = (scratch(), std::sync::Arc::new(std::sync::Mutex::new(String::new())));
    let gathered = warnings.clone();
    let build = nccl_build::Build::new().headers_only(true).cache(folder.path().join("cache")).on_event(
        move |event| {
            if let nccl_build::Event::Warning(text) = event {
                *gathered.lock().unwrap() += text;
            }
        },
    );
    build.try_build(folder.path().join("out")).unwrap();
    contains_all(&warnings.lock().unwrap(), &["has no nccl.h", "cargo nccl vendor"]);
}
