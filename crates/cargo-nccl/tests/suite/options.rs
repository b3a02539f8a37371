//! Real builds with the Makefile's options, and with the user's flags.

use std::path::Path;

use crate::{fork::Fork, support::*};

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn options_trace_and_rdma_core_link_from_rust_shared_and_static() {
    for (features, needs_ibverbs) in [("--features=", "libnccl.so"), ("--features=static", "libibverbs.so")] {
        let mut run = cargo(&repository().join("examples/version"), &["run", features]);
        let printed = run.env("NCCL_SRC_OPTIONS", "TRACE=1 RDMA_CORE=1").succeeds();
        let loaded = Path::new(printed.split_whitespace().nth(3).unwrap());
        contains_all(&dynamic_section(&dependents_target().join("debug/version")), &[needs_ibverbs]);
        contains_all(&dynamic_section(loaded), &["libibverbs.so"]);
        let traced = "comm %p rank %d nranks %d cudaDev %d busId %lx compCap %d";
        assert!(holds(loaded, traced) && !holds(&smoke().join("lib/libnccl.so"), traced));
    }
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn options_in_a_forks_cmake_files_reach_the_compiler_and_the_linker() {
    let fork = Fork::new();
    write(&fork.source.join("extra.c"), "const char* extra = \"from-a-link-folder\";\n");
    fork.shell("mkdir libs; cc -fPIC -c extra.c; ar qc libs/libextra.a extra.o");
    let word = "extern \"C\" const char* extra;\n\
        __attribute__((used)) const char* ncclWord(bool own) { return own ? \"word:\" W1 W2 W3 W4 : extra; }\n";
    fork.append("src/misc/git_version.cc", word);
    let settings = r#"
        add_definitions("-O0 -DW1='\"a\"'" -DW2="b")
        set_property(TARGET nccl PROPERTY COMPILE_FLAGS [[-DW3='"c"']])
        set_source_files_properties(misc/git_version.cc PROPERTIES COMPILE_DEFINITIONS W4="d")
        target_link_directories(nccl PRIVATE ../libs)
        target_link_libraries(nccl PRIVATE extra)
        set_property(TARGET nccl PROPERTY LINK_FLAGS -Wl,-z,now)
    "#;
    fork.append("src/CMakeLists.txt", settings);
    fork.build().arg("--build-system=cmake").succeeds();
    assert_eq!(fork.word(), "abcd");
    assert!(holds(&fork.library(), "from-a-link-folder"));
    contains_all(&dynamic_section(&fork.library()), &["NOW"]);
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn options_asan_catches_a_planted_overflow() {
    let fork = Fork::new();
    fork.edit(
        "src/init.cc",
        "  *version = NCCL_VERSION_CODE;",
        "  volatile int* planted = new int[1];\n  *version = planted[1];",
    );
    let mut run = cargo(&repository().join("examples/version"), &["run"]);
    let (succeeded, _, printed) = run
        .env("NCCL_SRC_DIR", &fork.source)
        .env("NCCL_SRC_OPTIONS", "ASAN=1")
        .env("CXXFLAGS", "-O0")
        .outcome();
    assert!(!succeeded);
    contains_all(&printed, &["AddressSanitizer: heap-buffer-overflow", "ncclGetVersion ("]);
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn options_of_a_distributions_hardening_are_honoured() {
    let prefix = scratch();
    let script = r#"eval "$(DEB_BUILD_MAINT_OPTIONS=hardening=+all dpkg-buildflags --export=sh)"; exec "$@""#;
    command("sh")
        .args(["-ec", script, "sh", CLI, "build", "--prefix"])
        .arg(prefix.path())
        .args(SMOKE)
        .succeeds();
    let library = prefix.path().join("lib/libnccl.so");
    contains_all(&dynamic_section(&library), &["BIND_NOW"]);
    assert!(holds(&library, "__stack_chk_fail") && holds(&library, "__snprintf_chk"));
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn options_for_debugging_point_at_the_fork_under_cmake_too() {
    crate::forks::gdb_stops_in(&Fork::new(), "src/misc/git_version.cc");
}
