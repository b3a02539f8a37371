//! A fork's host code does what make's own objects do, under either build system.

use std::path::Path;

use crate::{fork::Fork, support::*};

/// `SAY` prints a value when the library is loaded, so the lines also show the order of the link.
const SAY: &str = "#pragma once\n#include <cstdio>\n#define JOIN(a, b) a##b\n#define NAMED(n) JOIN(printed, n)\n\
    #define SAY(what, value) static int NAMED(__COUNTER__) = printf(\"%s %d\\n\", what, int(value));\n";

const OWN_STATE: &str = "#pragma once\n#include <atomic>\nstatic std::atomic<int> atomic(0);\n\
    #define OWN(name) static int name\nOWN(byMacro);\n\
    inline int next() { static int last; return ++last; }\nstatic const int id = next();\n\
    __attribute__((constructor)) static void starts() { puts(\"constructor\"); }\n";

/// Sources in src/misc that follow each other, of which the first must not reach into the second.
const NEIGHBOURS: [[&str; 2]; 5] = [
    [
        "#include \"own_state.h\"\nSAY(\"first\", 100 * ++atomic + 10 * ++byMacro + id)",
        "#include \"own_state.h\"\nSAY(\"second\", 100 * ++atomic + 10 * ++byMacro + id)",
    ],
    ["#pragma pack(1)", "struct Padded { char a; long b; };\nSAY(\"size\", sizeof(Padded))"],
    [
        "#pragma GCC visibility push(default)\n#include \"declared.h\"\n#pragma GCC visibility pop",
        "#include \"declared.h\"\n#include <dlfcn.h>\nvoid probed() {}\nSAY(\"exported\", !!dlsym(RTLD_DEFAULT, \"probed\"))",
    ],
    [
        "#include \"declared.h\"\ntemplate<> int special<int>() { return 2; }",
        "#include \"declared.h\"\nSAY(\"specialised\", special<int>())",
    ],
    [
        "#include <fnmatch.h>",
        "#ifdef FNM_PATHNAME\nSAY(\"system header\", 1)\n#else\nSAY(\"system header\", 0)\n#endif",
    ],
];

const EXPECTED: [&str; 9] = [
    "first 111\n",
    "second 112\n",
    "size 16\nexported 0\nspecialised 1\nsystem header 0\n",
    "twin 1\n",
    "version macro 0\n",
    "order 1\n",
    "order 3\norder 4\norder 5\n",
    "ras 1\nras 1\nras 1\nras 1\nras 1\n",
    "constructor\n",
];

fn fork_of_probes() -> Fork {
    let fork = Fork::new();
    let add = |name: &str, text: &str| write(&fork.source.join("src").join(name), text);
    let add_source = |name: &str, text: &str| add(name, &format!("#include \"say.h\"\n{text}\n"));
    add("include/say.h", SAY);
    add("include/own_state.h", OWN_STATE);
    add(
        "include/declared.h",
        "#pragma once\nextern \"C\" void probed();\ntemplate<class> static int special() { return 1; }\n",
    );
    add("include/twin.h", "#define TWIN 1\n");
    add("device/twin.h", "#define TWIN 2\n");
    let others = [
        "#include \"twin.h\"\nSAY(\"twin\", TWIN)",
        "#ifdef NCCL_VERSION_CODE\nSAY(\"version macro\", 1)\n#else\nSAY(\"version macro\", 0)\n#endif",
    ];
    for (text, number) in NEIGHBOURS.concat().into_iter().chain(others).chain([""; 14]).zip(10..) {
        add_source(&format!("misc/probe_{number}.cc"), text);
    }
    for (folder, number) in ["graph", "misc", "transport", "register", "plugin"].into_iter().zip(1..) {
        add_source(&format!("{folder}/probe_order.cc"), &format!("SAY(\"order\", {number})"));
    }
    let counts = "#ifndef COUNTS\n#define COUNTS\n#include <cstdio>\nnamespace {\n\
        struct Counts { int count = 0; Counts() { printf(\"ras %d\\n\", ++count); } } counts;\n}\n#endif\n";
    fork.append("src/ras/ras_internal.h", counts);
    fork
}

fn printed_on_loading(library: &Path) -> String {
    // Unlike `true`, this flushes its output.
    command("echo").env("LD_PRELOAD", library).succeeds()
}

/// Has the fork's own make compile the sources with probes, and links them in its order. Ours supply the rest.
fn by_make(fork: &Fork) -> String {
    let script = r#"
        make="make -C $1/src CUDA_HOME=$CUDA_HOME BUILDDIR=$PWD/by-make NVCC_GENCODE=-arch=sm_90 DEBUG=1"
        $make --eval='objects: ; @echo $(LIBOBJ)' --silent objects >objects
        objects=$(tr ' ' '\n' <objects | grep -E 'probe_|/ras/')
        $make --silent -j2 $objects >&2
        c++ -shared -o by-make.so $objects out/lib/libnccl_static.a out/lib/nccl-src/libcudart_static.a"#;
    let toolkit = cli(&["env", "--json"]).arg(fork.path("out")).env_remove("CUDA_HOME").json();
    let mut shell = command("sh");
    shell.current_dir(fork.path("")).env("CUDA_HOME", toolkit["set"]["CUDA_HOME"].as_str().unwrap());
    shell.args(["-ec", script, "sh"]).arg(&fork.source).succeeds();
    printed_on_loading(&fork.path("by-make.so"))
}

#[test]
#[ignore = "takes long: ci/matrix runs it"]
fn each_probe_gives_the_value_that_makes_own_objects_give() {
    let fork = fork_of_probes();
    let ours = ["cmake", "make"].map(|system| {
        fork.build().args(["--static", "--build-system", system]).env("CXXFLAGS", "-O0").succeeds();
        assert_eq!(fork.manifest()["plan"]["build_system"], system);
        printed_on_loading(&fork.library())
    });
    let makes = by_make(&fork);
    contains_all(&makes, &EXPECTED);
    assert_eq!(ours, [makes.clone(), makes]);
}
