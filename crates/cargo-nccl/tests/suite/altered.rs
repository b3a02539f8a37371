//! Real builds of altered copies of 2.29.7, which stand in for other releases.

use crate::{consumers::c_program_through_flags, fork::Fork, support::*};

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn altered_with_a_moved_source_a_renamed_header_and_an_extra_program() {
    let fork = Fork::new().narrowed();
    fork.shell("mkdir src/enqueue; mv src/enqueue.cc src/enqueue/; sed -i 's| enqueue.cc| enqueue/enqueue.cc|' src/Makefile
        sed -i 's/nccl_git_version.h/revision.h/' src/Makefile src/misc/git_version.cc; echo 'int main() {}' > src/extra.cc");
    fork.append("src/Makefile", "binary : $(BINDIR)/extra\n$(BINDIR)/extra : $(OBJDIR)/extra.o\n\tmkdir -p $(BINDIR)\n\t$(CXX) $^ -o $@\n");
    assert_eq!(crate::passes::builds_and_is_right(&fork, 22907), FOR_TESTED_HEADERS);
    command(fork.path("out/bin/extra")).succeeds();
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn altered_with_a_renamed_entry_point_gets_all_kernels() {
    let fork = Fork::new().narrowed();
    fork.shell("grep -rl ncclEnqueueCheck src | xargs sed -i s/ncclEnqueueCheck/ncclSubmit/");
    // All that this fork has is two types' sums, and the selection names only one.
    fork.edit(
        "src/device/generate.py",
        "func_pattern = sys.argv[2:3]",
        "func_pattern = [sys.argv[2] or 'AllReduce Sum (f32|f64) RING *']",
    );
    let printed = fork.build().args(["--fast-compile"]).env("CXXFLAGS", "-O0").log();
    contains_all(&printed, &["warning: every kernel is built", "Finished NCCL 2.29.7 (all;"]);
    assert_eq!(c_program_through_flags(&fork.path("out")), "NCCL 22907\n");
    contains_all(&cuobjdump(&["--dump-resource-usage"], &fork.library()), &["AllReduce_Sum_f64_RING_LL"]);
}

#[test]
#[ignore = "needs conda's g++ 14 and CUDA 12.9: ci/matrix runs it"]
fn new_gcc_builds_a_tree_that_asks_for_cxx11_and_the_library_loads_without_its_libstdcxx() {
    let fork = Fork::miniature();
    fork.rename("makefiles/common.mk", "-std=c++14", "-std=c++11");
    fork.append("src/device/tiny.cu", "#include <type_traits>\n");
    // This calls a function that the C++ library has only from GCC 14 on.
    fork.append("src/probe.cc", "API void ncclCall(void (*call)()) noexcept { call(); }\n");
    let compiler = test_tool("gxx-14/bin/x86_64-conda-linux-gnu-g++");
    fork.build().env("NCCL_SRC_TOOLCHAIN", "12.9").env("CXX", compiler).succeeds();
    assert_eq!(command("echo").env("LD_PRELOAD", fork.library()).env("LD_BIND_NOW", "1").log(), "");
    assert_eq!(exports(&fork.library()), ["T ncclCall", "T ncclWord"]);
}
