//! Real builds that take minutes each. ci/matrix runs them.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use crate::{consumers::c_program_through_flags, fork::Fork, support::*};

fn shell(fork: &Fork, script: &str) {
    command("bash").current_dir(&fork.source).args(["-ec", script]).succeeds();
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn altered_with_a_moved_source_a_renamed_header_and_an_extra_program() {
    let fork = Fork::new().narrowed();
    shell(&fork, "mkdir src/enqueue; mv src/enqueue.cc src/enqueue/; sed -i 's| enqueue.cc| enqueue/enqueue.cc|' src/Makefile
        sed -i 's/nccl_git_version.h/revision.h/' src/Makefile src/misc/git_version.cc; echo 'int main() {}' > src/extra.cc");
    fork.append("src/Makefile", "binary : $(BINDIR)/extra\n$(BINDIR)/extra : $(OBJDIR)/extra.o\n\tmkdir -p $(BINDIR)\n\t$(CXX) $^ -o $@\n");
    assert_eq!(crate::passes::builds_and_is_right(&fork, 22907), FOR_TESTED_HEADERS);
    command(fork.path("out/bin/extra")).succeeds();
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn altered_with_a_renamed_entry_point_gets_all_kernels() {
    let fork = Fork::new().narrowed();
    shell(&fork, "grep -rl ncclEnqueueCheck src | xargs sed -i s/ncclEnqueueCheck/ncclSubmit/");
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
    shell(&fork, "mkdir libs; cc -fPIC -c extra.c; ar qc libs/libextra.a extra.o");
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

/// Two forks, and the settings that a user has reached by now.
struct History {
    forks: [Fork; 2],
    current: usize,
    variables: std::collections::BTreeMap<&'static str, String>,
}

impl History {
    fn build(&self, cache: &str) -> Command {
        let mut build = self.forks[self.current].build();
        build.arg("--cache").arg(self.forks[0].path(cache)).envs(&self.variables);
        build
    }

    fn toggle(&mut self, name: &'static str, value: &str) {
        if self.variables.remove(name).is_none() {
            self.variables.insert(name, value.to_owned());
        }
    }

    fn change(&mut self, kind: usize, rng: &mut fastrand::Rng) {
        let (fork, number) = (&self.forks[self.current], rng.u32(..));
        let used = format!("\n__attribute__((used)) static int edit{number} = {number}u;\n");
        match kind {
            0 => fork.append(["src/init.cc", "src/misc/utils.cc", "src/proxy.cc"][rng.usize(..3)], &used),
            1 => fork.edit(
                "src/device/all_reduce.h",
                "ncclRing *ring",
                &format!("if (nthreads == {}) __trap();\nncclRing *ring", 2000 + number % 999),
            ),
            2 => self.toggle("NCCL_SRC_OPTIONS", "TRACE=1"),
            3 => self.toggle("LDFLAGS", "-Wl,-z,now"),
            4 => self.toggle("NCCL_SRC_KERNELS", "smoke send_recv"),
            5 => self.current = 1 - self.current,
            6 => self.toggle("OCG_FLAGS", "-O0"),
            7 => write(&self.forks[0].path("ext/site.h"), used),
            8 => {
                command("find")
                    .arg(self.forks[0].path("cache"))
                    .args(["-exec", "touch", "-h", "-d", "+1 hour", "{}", "+"])
                    .succeeds();
                fork.append("src/debug.cc", &used);
                File::open(fork.source.join("src/debug.cc"))
                    .unwrap()
                    .set_modified(SystemTime::UNIX_EPOCH)
                    .unwrap();
            }
            _ => {
                fork.append("src/group.cc", &used);
                let mut child = self
                    .build("cache")
                    .process_group(0)
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap();
                std::thread::sleep(Duration::from_millis(rng.u64(1000..6000)));
                command("bash").args(["-c", &format!("kill -KILL -- -{}", child.id())]).outcome();
                child.wait().unwrap();
            }
        }
    }
}

#[test]
#[ignore = "takes minutes: ci/matrix runs it"]
fn a_seeded_series_of_changes_in_one_cache_gives_a_clean_builds_bytes() {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut history =
        History { forks: [Fork::new(), Fork::new()], current: 0, variables: Default::default() };
    history.forks[1].edit("CMakeLists.txt", "\"Enable tracing\" OFF", "\"Enable tracing\" ON");
    write(&history.forks[0].path("ext/site.h"), "");
    history.forks.iter().for_each(|fork| fork.append("src/channel.cc", "#include \"site.h\"\n"));
    history.variables.insert("CXXFLAGS", format!("-O0 -I{}", history.forks[0].path("ext").display()));
    history.build("cache").succeeds();
    // Each kind of change, and all but the costly options twice.
    let mut kinds: Vec<_> = (0..10).chain((0..10).filter(|kind| ![2, 6].contains(kind))).collect();
    rng.shuffle(&mut kinds);
    for (step, kind) in kinds.into_iter().enumerate() {
        history.change(kind, &mut rng);
        history.build("cache").succeeds();
        if step % 6 == 5 {
            let out = history.forks[history.current].path("out");
            let warm = hashes(&out);
            fs::remove_dir_all(&out).unwrap();
            history.build(&format!("clean-{step}")).env_remove("OCG_FLAGS").succeeds();
            assert_eq!(warm, hashes(&out), "after step {step}");
        }
    }
}
