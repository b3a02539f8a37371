//! Any tree's CMake port is built as CMake describes it.

use std::fs;

use crate::{fork::Fork, passes::builds_and_is_right, support::*};

const OWN_TARGETS: &str = r#"
    add_custom_command(OUTPUT made.cc
        COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/own/made.txt made.cc)
    add_library(helper STATIC ../own/helper.c)
    target_compile_options(helper PRIVATE -fPIC $<$<CONFIG:Release>:-DIN_RELEASE=20>)
    target_sources(nccl PRIVATE made.cc ../own/kernel.cu)
    set_source_files_properties(../own/kernel.cu PROPERTIES COMPILE_DEFINITIONS KERNEL=ownKernel)
    target_link_libraries(nccl PRIVATE helper)
    add_executable(tool ../own/tool.cc)
    target_link_libraries(tool PRIVATE nccl)
    target_link_options(tool PRIVATE "LINKER:-rpath,$ORIGIN/../lib")
    set_target_properties(tool PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
"#;

#[test]
fn a_tree_with_no_makefile_gets_its_own_targets_languages_and_generated_sources() {
    let fork = Fork::new();
    fs::remove_file(fork.source.join("Makefile")).unwrap();
    fork.append("src/CMakeLists.txt", OWN_TARGETS);
    let exported = "extern \"C\" __attribute__((visibility(\"default\")))";
    for (name, text) in [
        // It is no C++, and a character has the size of an int.
        ("helper.c", "int helper(void) { int new = sizeof('a'); return new + IN_RELEASE; }"),
        ("made.txt", &format!("extern \"C\" int helper(); {exported} int ncclOwn() {{ return helper(); }}")),
        ("kernel.cu", "__global__ void KERNEL() {}"),
        (
            "tool.cc",
            "#include <cstdio>\nextern \"C\" int ncclOwn(); int main() { printf(\"%d\", ncclOwn()); }",
        ),
    ] {
        write(&fork.source.join("own").join(name), text);
    }
    contains_all(&fork.build().log(), &["build system: cmake (the source has no Makefile)"]);
    assert_eq!(command(fork.path("out/bin/tool")).succeeds(), "24");
    contains_all(&cuobjdump(&["-res-usage"], &fork.library()), &["ownKernel", "ncclDevKernel_Generic"]);
    assert_eq!(declined(&fork.manifest()), [""; 0]);
    let by_make =
        fork.run("plan").args(["--json", "--label=new"]).env("CMAKE_GENERATOR", "Unix Makefiles").json();
    assert_eq!(declined(&by_make), [""; 0]);
    fork.run("plan").arg("--option=DEBUG=1").fails_with(&["has no Makefile", "DEBUG=1"]);
}

#[test]
fn an_untested_port_is_taken_when_asked_for_and_a_broken_one_is_left_unless_it_was() {
    let fork = Fork::new();
    fork.edit("makefiles/version.mk", ":= 29", ":= 31");
    let plan = fork.run("plan").args(["--json", "--build-system=cmake"]).json();
    assert_eq!((&plan["build_system"], &plan["device_functions"]), (&"cmake".into(), &6.into()));
    assert_eq!(declined(&plan), FOR_TESTED_HEADERS);

    let fork = Fork::new();
    fork.edit("CMakeLists.txt", "LANGUAGES CUDA CXX C", "LANGUAGES CXX C");
    contains_all(
        &fork.run("plan").log(),
        &["building with make, since the CMake port failed", "compiles no CUDA"],
    );
    let key = |arguments: &[&str]| fork.run("plan").arg("--json").args(arguments).json()["key"].clone();
    assert_eq!(key(&[]), key(&["--build-system=make"]));
    fork.build().arg("--build-system=cmake").fails_with(&["compiles no CUDA"]);
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn an_altered_release_builds_through_its_port_with_the_makefiles_exports() {
    let fork = Fork::new();
    fork.edit("makefiles/version.mk", ":= 29", ":= 31");
    fs::remove_file(fork.source.join("Makefile")).unwrap();
    assert_eq!(builds_and_is_right(&fork, 23107), FOR_TESTED_HEADERS);
    assert_eq!(fork.manifest()["plan"]["build_system"], "cmake");
    assert_eq!(exports(&fork.library()), exports(&test_tool("nccl-wheel/nvidia/nccl/lib/libnccl.so.2")));
}
