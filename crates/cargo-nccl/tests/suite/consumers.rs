//! C, CMake, shells and Python, against a prefix that was moved.

use std::{fs, path::Path};

use crate::{support::*, toolkits::after_env};

fn example() -> std::path::PathBuf {
    repository().join("examples/c")
}

pub fn c_program_through_flags(prefix: &Path) -> String {
    let folder = scratch();
    let script = r#"cc -I"$NCCL_HOME/include" "$EXAMPLES/c/version.c" -L"$NCCL_HOME/lib" -lnccl; ./a.out"#;
    after_env(prefix, folder.path(), script).succeeds()
}

#[test]
fn env_is_safely_quoted_and_adds_no_empty_entry() {
    let folder = scratch();
    let prefix = folder.path().join("it's \"$(false)\" caf\u{e9}");
    copy(smoke(), &prefix);
    assert_eq!(c_program_through_flags(&prefix), "NCCL 22907\n");
    let script =
        r#"printf '%s\n' "$NCCL_ROOT" "$VLLM_NCCL_SO_PATH" "$CPATH" "$LD_LIBRARY_PATH" "$C_INCLUDE_PATH""#;
    let printed = after_env(&prefix, folder.path(), script).env("CPATH", "/old").succeeds();
    let (root, last) = (prefix.display(), &cli(&["env", "--json"]).arg(&prefix).json()["append"]);
    let [runtime, headers] = ["LD_LIBRARY_PATH", "C_INCLUDE_PATH"].map(|name| last[name].as_str().unwrap());
    assert_eq!(
        printed,
        format!("{root}\n{root}/lib/libnccl.so.2\n{root}/include:/old\n{root}/lib:{runtime}\n{headers}\n")
    );
}

#[test]
fn c_builds_through_pkg_config_and_cmake_shared_and_static() {
    let folder = scratch();
    let prefix = folder.path().join("moved");
    copy(smoke(), &prefix);
    let is_dynamic = |program: &str| {
        command("readelf").arg("-d").arg(folder.path().join(program)).succeeds().contains("libnccl")
    };

    let script = r#"
        test "$(pkg-config --modversion nccl)" = 2.29.7
        cc "$1" -I"$2" $(pkg-config --cflags --libs nccl) -o shared
        cc "$1" -I"$2" -static $(pkg-config --static --cflags --libs nccl) -o static
        LD_LIBRARY_PATH=moved/lib ./shared; ./static"#;
    let mut shell = command("sh");
    shell
        .current_dir(folder.path())
        .env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))
        .args(["-ec", script, "sh"]);
    assert_eq!(
        shell.arg(example().join("version.c")).arg(planned("cuda_include")).succeeds(),
        "NCCL 22907\n".repeat(2)
    );

    let (cmake, build) = (found("CMake"), folder.path().join("build"));
    let mut configure = command(&cmake);
    configure.arg("-S").arg(example()).arg("-B").arg(&build);
    configure.env("CMAKE_PREFIX_PATH", &prefix).env("CUDA_HOME", cuda_root()).succeeds();
    command(&cmake).arg("--build").arg(&build).succeeds();
    for program in ["version", "version_static"] {
        assert_eq!(command(build.join(program)).succeeds(), "NCCL 22907\n");
    }
    assert_eq!(
        ["shared", "static", "build/version", "build/version_static"].map(is_dynamic),
        [true, false, true, false]
    );
}

#[test]
fn bundles_and_wheels_are_reproducible_and_carry_the_licences() {
    let folder = scratch();
    let other = folder.path().join("other");
    command("cp").arg("-rP").arg(smoke()).arg(&other).succeeds();
    for arguments in [&[][..], &["--wheel"]] {
        let packed = [(smoke(), "1"), (&other, "2")]
            .map(|(prefix, out)| pack(prefix, &folder.path().join(out), arguments));
        assert!(fs::read(&packed[0]).unwrap() == fs::read(&packed[1]).unwrap());
        let lister = if arguments.is_empty() { "tarfile" } else { "zipfile" };
        let listed = command("python3").args(["-m", lister, "-l", &packed[0]]).succeeds();
        contains_all(&listed, &["LICENSE.txt", "ThirdPartyNotices.txt", "manifest.json"]);
        contains_all(&cli(&["inspect", &packed[0]]).succeeds(), &["smoke", "GLIBC 2.", " verified"]);
    }
}

#[test]
fn cuda_pathfinder_finds_the_files_of_our_wheel() {
    let folder = scratch();
    let wheel = pack(smoke(), folder.path(), &["--wheel"]);
    let python = folder.path().join("env/bin/python");
    command("python3").args(["-m", "venv", "--without-pip"]).arg(folder.path().join("env")).succeeds();
    let site =
        command(&python).args(["-c", "import site; print(site.getsitepackages()[0], end='')"]).succeeds();
    command("python3").args(["-m", "pip", "install", "--no-index", "--target", &site, &wheel]).succeeds();

    let script = "import ctypes, cuda.pathfinder as p
path = p.load_nvidia_dynamic_lib('nccl').abs_path
version = ctypes.c_int()
ctypes.CDLL(path).ncclGetVersion(ctypes.byref(version))
print(p.find_bitcode_lib('nccl_device'), path, version.value)";
    let printed = command(&python).args(["-c", script]).env("PYTHONPATH", test_tool("pathfinder")).succeeds();
    assert_eq!(
        printed,
        format!("{site}/nvidia/nccl/lib/libnccl_device.bc {site}/nvidia/nccl/lib/libnccl.so.2 22907\n")
    );
}
