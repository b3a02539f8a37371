//! What people do with NCCL's make, quilt and their distribution's flags works here too.

use std::fs;

use crate::{fork::Fork, support::*};

#[test]
fn a_patch_folder_follows_its_series_skips_a_cover_letter_and_warns_of_fuzz() {
    let fork = Fork::miniature();
    let change = |old: &str, new: &str| {
        format!(
            "--- a/src/probe.cc\n+++ b/src/probe.cc\n@@ -3,3 +3,3 @@\n #ifndef WORD\n-#define WORD \"{old}\"\n+#define WORD \"{new}\"\n #endif\n"
        )
    };
    write(&fork.path("quilt/second"), change("one", "two").replace(" #endif", " #undef GONE"));
    write(&fork.path("quilt/z-first.patch"), change("plain", "one"));
    write(&fork.path("quilt/disabled.patch"), change("two", "wrong"));
    write(&fork.path("quilt/series"), "z-first.patch -p1\r\n# disabled.patch\r\nsecond\r\n");
    contains_all(
        &fork.build().arg("--patches=quilt").log(),
        &["warning: patch", "second was applied with fuzz"],
    );
    assert_eq!(fork.word(), "two");

    write(
        &fork.path("mail/0000-cover-letter.patch"),
        "From 1 Mon Sep 17 00:00:00 2001\nSubject: [PATCH 0/1] All\n\n src/probe.cc | 2 +-\n",
    );
    write(&fork.path("mail/0001-word.patch"), change("plain", "mailed"));
    fork.build().arg("--patches=mail").succeeds();
    assert_eq!(fork.word(), "mailed");
}

#[test]
fn the_users_flags_come_last_and_their_compiler_cache_is_used() {
    let fork = Fork::miniature();
    fork.edit(
        "src/probe.cc",
        "#ifndef WORD",
        "#ifndef __OPTIMIZE__\n#define WORD FROM_CPPFLAGS\n#endif\n#ifndef WORD",
    );
    // So that no object of an earlier run is reused.
    fork.append("src/probe.cc", &format!("// {:?}\n", fork.source));
    write_script(
        &fork.path("bin/ccache"),
        &format!("echo \"$@\" >> {}; exec \"$@\"", fork.path("cached").display()),
    );
    let mut build = fork.build();
    build
        .env("PATH", format!("{}:{}", fork.path("bin").display(), std::env::var("PATH").unwrap()))
        .env("CXX", "ccache g++");
    build
        .env("CXXFLAGS", "-O0")
        .env("CPPFLAGS", r#"'-DFROM_CPPFLAGS="a b;$(c)"'"#)
        .env("LDFLAGS", "-Wl,-z,now -Wl,-rpath,/site")
        .succeeds();
    assert_eq!(fork.word(), "a b;$(c)");
    contains_all(&dynamic_section(&fork.library()), &["BIND_NOW", "[/site]"]);
    contains_all(&fs::read_to_string(fork.path("cached")).unwrap(), &["probe.cc"]);
}

#[test]
fn a_distributions_link_flags_reach_the_cmake_build() {
    let flags = command("dpkg-buildflags")
        .args(["--get", "LDFLAGS"])
        .env("DEB_BUILD_MAINT_OPTIONS", "hardening=+all")
        .succeeds();
    let prefix = scratch();
    cli(&["build", "--prefix"]).arg(prefix.path()).args(SMOKE).env("LDFLAGS", flags).succeeds();
    contains_all(&dynamic_section(&prefix.path().join("lib/libnccl.so")), &["BIND_NOW"]);
}

#[test]
fn an_option_reaches_the_makefile_and_its_library_reaches_the_package_files() {
    let fork = Fork::miniature();
    fork.append("makefiles/common.mk", "SITE ?= none\nCXXFLAGS += -DWORD='\"$(SITE)\"'\n");
    fork.build().args(["--static", "--option=SITE=lab", "--option", "RDMA_CORE=1"]).succeeds();
    assert_eq!((fork.word(), &fork.manifest()["links"]), ("lab".to_owned(), &serde_json::json!(["ibverbs"])));
    contains_all(&dynamic_section(&fork.library()), &["libibverbs.so"]);
    for file in ["pkgconfig/nccl.pc", "cmake/NCCL/NCCLConfig.cmake"] {
        contains_all(&fs::read_to_string(fork.path("out/lib").join(file)).unwrap(), &["-libverbs"]);
    }
}

#[test]
fn options_are_checked_and_those_that_only_the_makefile_has_go_to_make() {
    let plan = |option: &str| {
        let mut plan = cli(&["plan", "--json", "--option", option]);
        plan.args(SMOKE);
        plan
    };
    let same = [
        "TRACE=1",
        "ASAN=1",
        "UBSAN=1",
        "PROFAPI=0",
        "RDMA_CORE=1",
        "MLX5DV=1",
        "NET_PROFILER=1",
        "MAX_EXT_NET_PLUGINS=3",
        "BITCODE_LIB_ARCH=sm_80",
    ];
    for (options, build_system) in
        [(&same[..], "cmake"), (&["DEBUG=1", "NVTX=0", "CUDARTLIB=cudart"], "make")]
    {
        options
            .iter()
            .for_each(|option| assert_eq!(plan(option).json()["build_system"], build_system, "{option}"));
    }
    assert_eq!(plan("TRACE=0").json()["key"], plan("NVTX=1").json()["key"]);
    plan("RDMA_COER=1").fails_with(&["did you mean `RDMA_CORE`"]);
    plan("ONLY_FUNCS=x").fails_with(&["use --kernels"]);
    plan("DEBUG=1").arg("--build-system=cmake").fails_with(&["only the Makefile has DEBUG=1"]);
    contains_all(
        &plan("TRACE=1").env("RDMA_CORE", "1").log(),
        &["warning: the variable RDMA_CORE", "=RDMA_CORE="],
    );
}

#[test]
fn a_compiler_or_flag_that_cannot_work_is_found_before_the_build() {
    for (name, value, expected) in [
        ("CXX", "gcc", "does not link the C++ library"),
        ("CXXFLAGS", "-march=tomorrow", "does not take your flags"),
        ("LDFLAGS", "-lnowhere", "-lnowhere"),
    ] {
        for subcommand in ["doctor", "build"] {
            let prefix = scratch();
            let printed = cli(&[subcommand, "--cache=off", "--prefix"])
                .arg(prefix.path())
                .args(SMOKE)
                .env("NCCL_SRC_ARCHIVE", archive())
                .env(name, value)
                .fails_with(&[expected, name]);
            assert!(!printed.contains("Configuring"), "{printed}");
        }
    }
}

#[test]
fn architectures_and_kernels_may_be_written_as_other_tools_write_them() {
    let plan = |variables: &[(&str, &str)]| {
        let mut plan = cli(&["plan", "--json"]);
        plan.envs(variables.iter().copied());
        plan
    };
    assert_eq!(
        plan(&[("CUDAARCHS", "OFF"), ("NVCC_GENCODE", "-arch=sm_80")]).json()["archs"],
        "sm_80 compute_80"
    );
    assert_eq!(plan(&[]).arg("--arch=h100").json()["archs"], "sm_90");
    plan(&[("TORCH_CUDA_ARCH_LIST", "5.2 8.0")]).fails_with(&["sm_52", "NCCL_SRC_ARCHS"]);
    contains_all(
        &plan(&[("TORCH_CUDA_ARCH_LIST", "9.0"), ("NVCC_GENCODE", "-arch=sm_80")]).log(),
        &["TORCH_CUDA_ARCH_LIST wins"],
    );
    plan(&[("NCCL_SRC_ARCHS", "arch=compute_90a,code=sm_100")])
        .fails_with(&["cannot be made from compute_90a"]);
    plan(&[])
        .args(["--arch=90", "--kernels=AllReduce Sum f32 RING LL"])
        .fails_with(&["write `all_reduce:sum:f32`"]);
}

#[test]
fn find_package_honours_a_range_of_versions() {
    for (range, is_found) in [
        ("2.18...2.27", false),
        ("2.18...<2.29.7", false),
        ("2.18...2.29.7", true),
        ("2.18", true),
        ("2.30", false),
    ] {
        let folder = scratch();
        write(
            &folder.path().join("CMakeLists.txt"),
            format!(
                "cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\nfind_package(NCCL {range} REQUIRED)\n"
            ),
        );
        let mut configure = command(found("CMake"));
        configure.current_dir(folder.path()).args(["-B", "build"]).env("CMAKE_PREFIX_PATH", smoke());
        assert_eq!(configure.outcome().0, is_found, "{range}");
    }
}

#[test]
fn find_package_takes_the_name_in_lower_case_and_says_when_cudas_headers_are_missing() {
    let folder = scratch();
    let project = "cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\nset(CMAKE_IGNORE_PREFIX_PATH /usr/local/cuda /opt/cuda)\n\
        find_package(nccl 2.18 REQUIRED)\nget_target_property(file NCCL::nccl IMPORTED_LOCATION)\n";
    write(&folder.path().join("CMakeLists.txt"), project);
    for (build, cuda) in [("with", cuda_root()), ("without", "/nowhere".into())] {
        let mut configure = command(found("CMake"));
        configure.current_dir(folder.path()).args(["-B", build]).env_clear().env("PATH", "/usr/bin:/bin");
        let printed = configure.env("CMAKE_PREFIX_PATH", smoke()).env("CUDA_HOME", cuda).log();
        assert_eq!(printed.contains("cuda_runtime.h, which was not found"), build == "without", "{printed}");
    }
}

#[test]
fn the_variables_that_cmake_and_nvcc_read_are_honoured_or_named() {
    let plan = |name: &str, value: &str| {
        let mut plan = cli(&["plan", "--json"]);
        plan.args(SMOKE).env_remove("NCCL_SRC_TOOLCHAIN").env(name, value);
        plan
    };
    for name in ["CUDAHOSTCXX", "CUDAToolkit_ROOT", "CMAKE_CUDA_COMPILER_LAUNCHER"] {
        plan(name, "/nowhere").fails_with(&[name, "/nowhere"]);
    }
    assert_eq!(plan("CUDAFLAGS", "-DSITE").json()["flags"]["user_nvcc_prepend"][0], "-DSITE");
    contains_all(&plan("PTXAS_FLAGS", "-O0").log(), &["warning: the variable PTXAS_FLAGS"]);
    contains_all(&plan("CUDAHOSTCXX", "gcc").env("CXX", "c++").log(), &["CXX wins over CUDAHOSTCXX"]);
    let log = plan("CUDAHOSTCXX", "g++").env("CXX", "c++").arg("--build-system=make").log();
    assert!(!log.contains("warning") && log.matches("Using Make").count() == 1, "{log}");
    for name in ["thor", "101"] {
        assert_eq!(cli(&["plan", "--json", "--kernels=smoke", "--arch", name]).json()["archs"], "sm_110");
    }
}

#[test]
fn an_error_says_what_kind_it_is() {
    use nccl_build::{Build, ErrorKind::*};
    let build = || Build::new().archs("90");
    let errors = [
        build().archs("9x"),
        build().nvcc("/nowhere"),
        build().source_dir("/usr"),
        build().patch("/nowhere"),
    ];
    let errors = errors.map(|build| build.plan().unwrap_err());
    assert_eq!(errors.each_ref().map(|error| error.kind()), [Setting, Tool, Source, Io]);
    assert!(std::error::Error::source(&errors[3]).unwrap().is::<std::io::Error>());
}

#[test]
fn the_manual_and_the_help_have_every_setting() {
    let manual = fs::read_to_string(repository().join("docs/configuration.md")).unwrap();
    let setters = fs::read_to_string(repository().join("crates/nccl-build/src/build.rs")).unwrap();
    let help = cli(&["build", "--help"]).env("COLUMNS", "80").succeeds();
    assert!(help.lines().all(|line| line.len() <= 80), "{help}");
    for setting in nccl_build::internal::SETTINGS {
        let row = manual
            .lines()
            .find(|line| line.starts_with('|') && line.contains(&format!("`{}`", setting.variable)));
        let row = row.unwrap_or_else(|| panic!("no row for {}", setting.variable));
        let cells: Vec<_> = row.split('|').collect();
        if !setting.flag.is_empty() {
            contains_all(cells[2], &[&format!("`{}`", setting.flag)]);
            assert!(help.split_whitespace().any(|word| word == setting.flag), "{}", setting.flag);
        }
        if !setting.setter.is_empty() {
            contains_all(cells[3], &[&format!("`{}`", setting.setter)]);
            let declares = |line: &str| {
                line.trim().trim_start_matches("pub fn ").split([' ', ':', '(']).next()
                    == Some(setting.setter)
            };
            assert!(setters.lines().any(declares), "{}", setting.setter);
        }
    }
}
