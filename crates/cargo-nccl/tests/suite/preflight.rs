//! Finding tools, and saying at once what is wrong with them. Fakes stand in for broken ones.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use crate::support::*;

/// A machine with nothing but binutils, sed and the tools that a test puts on it.
struct Machine(tempfile::TempDir);

impl Machine {
    fn with(tools: &[&str]) -> Self {
        let machine = Self(scratch());
        fs::create_dir(machine.path("bin")).unwrap();
        for &tool in ["as", "ld", "ar", "sed"].iter().chain(tools) {
            let real = match tool {
                "nvcc" => planned("nvcc"),
                "cmake" => found("CMake"),
                "ninja" => found("Ninja or Make"),
                "python3" => found("Python"),
                other => command("which").arg(other).succeeds().trim().into(),
            };
            symlink(real, machine.path("bin").join(tool)).unwrap();
        }
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A build that gets past a check that should stop it is ended long before it could finish.
    fn run(&self, subcommand: &str) -> Command {
        let mut command = Command::new("/usr/bin/timeout");
        command
            .env_clear()
            .env("PATH", self.path("bin"))
            .env("HOME", self.0.path())
            .current_dir(self.0.path());
        command.args(["60", CLI, subcommand]).args(SMOKE).arg("--archive").arg(archive());
        command
    }

    /// The real g++, claiming another version or including a header first.
    fn wrap_gxx(&self, name: &str, flags: &str) {
        write_script(
            &self.path("bin").join(name),
            &format!("exec {} {flags} \"$@\"", planned("cxx").display()),
        );
    }
}

const TOO_NEW: &str = "-U__GNUC__ -D__GNUC__=99 -D_GLIBCXX_CSTDLIB -include features.h";

#[test]
fn nvcc_is_found_in_each_layout_in_the_documented_order() {
    let machine = Machine::with(&["g++"]);
    let site = "lib/python3.12/site-packages/nvidia";
    fs::create_dir_all(machine.path("env").join(site)).unwrap();
    symlink(cuda_root(), machine.path("env").join(site).join("cu13")).unwrap();
    let variables = [
        ("VIRTUAL_ENV", machine.path("env"), "in the active Python environment"),
        ("CONDA_PREFIX", machine.path("env"), "in the active conda environment"),
        ("CUDA_ROOT", cuda_root(), "from CUDA_ROOT"),
        ("CUDA_PATH", cuda_root(), "from CUDA_PATH"),
        ("CUDA_HOME", cuda_root(), "from CUDA_HOME"),
        ("CUDACXX", planned("nvcc"), "from CUDACXX"),
        ("NVCC", planned("nvcc"), "from NVCC"),
    ];
    for count in 1..=variables.len() {
        let set = variables[..count].iter().map(|(name, value, _)| (name, value));
        contains_all(&machine.run("plan").envs(set).log(), &[variables[count - 1].2]);
    }

    // Debian's: a script in /usr/bin, with headers and libraries in the system's folders.
    let (usr, toolkit) = (machine.path("usr"), machine.path("usr/lib/toolkit/bin"));
    write(&toolkit.join("nvcc.profile"), "");
    symlink(planned("nvcc"), toolkit.join("nvcc")).unwrap();
    write_script(&usr.join("bin/nvcc"), &format!("exec {}/nvcc \"$@\"", toolkit.display()));
    symlink(planned("cuda_include"), usr.join("include")).unwrap();
    write(&usr.join(format!("lib/{}-linux-gnu/libcudart_static.a", std::env::consts::ARCH)), "");
    let path = format!("{}:{}", usr.join("bin").display(), machine.path("bin").display());
    let plan = machine.run("plan").env("PATH", path).arg("--json").json();
    assert_eq!(plan["cuda_include"], usr.join("include").to_str().unwrap());
}

#[test]
fn a_wrong_setting_is_an_error_and_never_a_fallback() {
    let machine = Machine::with(&["nvcc", "g++", "cmake", "ninja", "python3"]);
    for name in [
        "NVCC",
        "CUDACXX",
        "CUDA_HOME",
        "CUDA_PATH",
        "CXX",
        "CMAKE",
        "NCCL_SRC_LAUNCHER",
        "NCCL_SRC_CLANG",
        "NCCL_SRC_TOOLCHAIN",
        "NCCL_SRC_CUDART_DIR",
    ] {
        let bitcode = (name == "NCCL_SRC_CLANG").then_some("--bitcode");
        machine.run("build").args(bitcode).env(name, "/nowhere").fails_with(&[name, "/nowhere"]);
    }
    machine.run("build").env("NVCC", "g++").fails_with(&["is not nvcc"]);
}

#[test]
fn a_wheel_with_only_ptxas_is_named() {
    let machine = Machine::with(&["g++"]);
    write_script(&machine.path("site/nvidia/cuda_nvcc/bin/ptxas"), "");
    let mut build = machine.run("build");
    build
        .env("CUDA_HOME", machine.path("site/nvidia/cuda_nvcc"))
        .fails_with(&["only ptxas", "toolchain install"]);
}

#[test]
fn a_compiler_too_new_for_nvcc_is_passed_over_or_named() {
    let machine = Machine::with(&["nvcc"]);
    machine.run("build").fails_with(&["no usable C++ compiler"]);
    machine.wrap_gxx("g++", TOO_NEW);
    machine.run("build").fails_with(&["too new for CUDA", "gcc versions later than"]);

    machine.wrap_gxx("g++-11", "");
    let fitting = machine.path("bin/g++-11").display().to_string();
    assert_eq!(machine.run("plan").arg("--json").json()["cxx"], fitting);
    machine.run("build").env("CXX", "g++").fails_with(&["too new", &format!("set CXX={fitting}")]);

    machine.wrap_gxx("odd $name", "");
    machine.run("build").env("CXX", machine.path("bin/odd $name")).fails_with(&["cannot take", "odd $name"]);
}

#[test]
fn the_clash_with_glibc_2_41_is_named() {
    let machine = Machine::with(&["nvcc", "cmake", "ninja", "python3"]);
    // What glibc 2.41 declares, against a CUDA header that does not expect it.
    write(
        &machine.path("math.h"),
        "#ifdef __cplusplus\nextern \"C\" double cospi(double) noexcept(true);\n#endif\n",
    );
    machine.wrap_gxx("g++", &format!("-include {}", machine.path("math.h").display()));
    machine.run("build").fails_with(&["glibc 2.41", "cospi", "newer CUDA"]);
}

#[test]
fn a_cxx_library_too_new_for_nvcc_is_named() {
    let machine = Machine::with(&["nvcc", "cmake", "ninja", "python3"]);
    let header =
        "#ifdef __CUDACC__\nbool known = __builtin_of_tomorrow(int, int);\n#endif\n#include_next <new>\n";
    write(&machine.path("include/c++/new"), header);
    machine.wrap_gxx("g++", &format!("-I{}", machine.path("include/c++").display()));
    machine.run("build").fails_with(&["C++ library", "too new for this nvcc", "libstdcxx-devel"]);
}

#[test]
fn missing_and_old_tools_are_named_and_doctor_names_them_all() {
    let machine = Machine::with(&["nvcc", "g++"]);
    Machine::with(&["nvcc", "g++", "cmake", "ninja"])
        .run("build")
        .fails_with(&["Python 3.8 or later is needed"]);
    let with_python = Machine::with(&["nvcc", "g++", "python3"]);
    with_python.run("build").fails_with(&["CMake 3.25 or later is needed, and none is on PATH"]);
    with_python.run("build").arg("--build-system=make").fails_with(&["Make 4.0 or later is needed"]);
    write_script(&with_python.path("bin/cmake"), "echo cmake version 3.22.1");
    with_python.run("build").fails_with(&["cmake is 3.22.1"]);
    write_script(&machine.path("bin/clang"), "echo clang version 19.1.7");
    machine.run("build").arg("--bitcode").fails_with(&["clang 19, which is too old"]);
    let problems =
        ["problem  CMake", "problem  Python", "problem  Ninja or Make", "problem  clang", "4 problem(s)"];
    machine.run("doctor").arg("--bitcode").fails_with(&problems);

    write_script(&machine.path("bin/clang"), "echo clang version 21.1.0");
    write_script(&machine.path("bin/opt"), "echo LLVM version 20.1.0");
    machine.run("build").arg("--bitcode").fails_with(&["no opt of LLVM 21"]);

    let with_make = Machine::with(&["nvcc", "g++", "cmake", "make", "python3"]);
    contains_all(&with_make.run("doctor").succeeds(), &["bin/make"]);
}

#[test]
fn too_little_disk_is_named() {
    let folder = scratch();
    let script = r#"mount -t tmpfs -o size=20m none "$1"; timeout 60 "$2" build --arch 90 --cache "$1" --prefix "$1/out" --archive "$3""#;
    isolated(script)
        .arg(folder.path())
        .arg(CLI)
        .arg(archive())
        .fails_with(&["too little disk space", "MiB is free"]);
}

#[test]
fn an_unknown_toolchain_is_refused_and_the_known_ones_are_listed() {
    cli(&["toolchain", "install", "11.8"]).fails_with(&["no toolchain `11.8`", "13.0"]);
    let machine = Machine::with(&[]);
    let bare = |arguments: &[&str]| {
        let mut command = cli(arguments);
        command.env("PATH", machine.path("bin")).env("NCCL_SRC_TOOLCHAINS_DIR", machine.path("toolchains"));
        command
    };
    bare(&["toolchain", "install", "12.4"]).fails_with(&["micromamba, mamba and conda are all missing"]);
    contains_all(&bare(&["toolchain", "list"]).succeeds(), &["12.4     conda  not installed"]);
}

#[test]
fn an_options_missing_header_is_named_under_either_build_system() {
    let machine = Machine::with(&["nvcc", "make", "cmake", "ninja", "python3"]);
    write(&machine.path("hidden/infiniband/verbs.h"), "#include <infiniband/absent.h>\n");
    machine.wrap_gxx("g++", &format!("-I{}", machine.path("hidden").display()));
    for system in ["cmake", "make"] {
        let mut doctor = machine.run("doctor");
        doctor.args(["--option=RDMA_CORE=1", "--build-system", system]).fails_with(&["infiniband/verbs.h"]);
    }
}

#[test]
fn a_glibc_that_is_too_old_is_refused_with_the_least_version() {
    let machine = Machine::with(&["nvcc", "cmake", "ninja", "python3"]);
    write(
        &machine.path("old.h"),
        "#include <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 17\n",
    );
    machine.wrap_gxx("g++", &format!("-include {}", machine.path("old.h").display()));
    for subcommand in ["doctor", "build"] {
        machine.run(subcommand).fails_with(&["needs glibc 2.18 or later", "has 2.17"]);
    }
}
