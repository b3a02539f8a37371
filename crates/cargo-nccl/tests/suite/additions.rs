//! What is added to the library, or without it: extras, the LTO-IR, and headers.

use serde_json::json;

use crate::{fork::Fork, support::*, toolkits::after_env};

/// Their Makefiles clone another project.
const DOWNLOADERS: [&str; 2] = ["plugins/net/google-fastsocket", "plugins/profiler/google-CoMMA"];

#[test]
fn each_plugin_folder_builds_and_lands_where_nccl_looks() {
    let plan = cli(&["plan", "--json"]).args(SMOKE).json();
    let folders = plan["available_extras"].as_array().unwrap().iter().map(|folder| folder.as_str().unwrap());
    let (downloaders, plugins): (Vec<_>, Vec<_>) = folders
        .filter(|folder| folder.starts_with("plugins/"))
        .partition(|folder| DOWNLOADERS.contains(folder));
    assert_eq!((downloaders.len(), plugins.len()), (2, 8));
    let prefix = scratch();
    let build = |folders: &[&str]| {
        let mut build = cli(&["build", "--prefix"]);
        build.arg(prefix.path()).args(SMOKE).args(folders.iter().map(|folder| format!("--extra={folder}")));
        build
    };
    for folder in downloaders {
        build(&[folder]).fails_with(&[folder, "downloads code with git"]);
        assert!(prefix.path().join("lib/libnccl.so.2").exists());
    }

    build(&plugins).succeeds();
    let manifest = cli(&["inspect", "--json"]).arg(prefix.path()).json();
    assert_eq!(manifest["extra_files"].as_object().unwrap().len(), plugins.len());
    for (library, symbol) in [
        ("libnccl-profiler-inspector.so", "ncclProfiler_v"),
        ("libnccl-profiler-example.so", "ncclProfiler_v"),
        ("libnccl-tuner-example.so", "ncclTunerPlugin_v"),
        ("libnccl-net-example.so", "ncclNetPlugin_v"),
        ("libnccl-env-example.so", "ncclEnvPlugin_v"),
    ] {
        contains_all(&exports(&prefix.path().join("lib").join(library)).join("\n"), &[symbol]);
    }
    assert_eq!(build(&plugins).arg("--json").json()["compiled"], false);
    for (arguments, lister) in [(&[][..], "tarfile"), (&["--wheel"], "zipfile")] {
        let out = scratch();
        let packed = pack(prefix.path(), out.path(), arguments);
        contains_all(
            &command("python3").args(["-m", lister, "-l", &packed]).succeeds(),
            &["lib/libnccl-profiler-inspector.so"],
        );
        cli(&["inspect", &packed]).succeeds();
    }
}

#[test]
fn an_extra_gets_the_library_and_the_architectures_and_its_failure_loses_nothing() {
    let fork = Fork::miniature();
    let makefile = "libsite.so: site.cu\n\t$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -shared -Xcompiler -fPIC $< -o $@ \
        -I$(NCCL_HOME)/include -L$(NCCL_HOME)/lib -lnccl\n";
    write(&fork.source.join("contrib/site/Makefile"), makefile);
    write(&fork.source.join("contrib/site/site.cu"), "#include <nccl.h>\nint broken = missing;\n");
    let build = || {
        let mut build = fork.build();
        build.args(["--arch=80", "--extra=contrib/site/"]);
        build
    };
    build().fails_with(&["the extra contrib/site", "\"missing\" is undefined"]);
    assert_eq!((fork.word(), &fork.manifest()["problems"]), ("plain".to_owned(), &json!([])));

    fork.edit(
        "contrib/site/site.cu",
        "int broken = missing;",
        "extern \"C\" const char* ncclWord();\n__global__ void k() {}\nauto word = ncclWord;",
    );
    build().succeeds();
    assert_eq!(fork.manifest()["extra_files"], json!({ "contrib/site": ["lib/libsite.so"] }));
    assert_eq!(architectures(&fork.path("out/lib/libsite.so")), ["sm_80.cubin"]);
    contains_all(&dynamic_section(&fork.path("out/lib/libsite.so")), &["[libnccl.so.2]"]);

    fork.build().arg("--extra=contrib/sight").fails_with(&["contrib/sight", "contrib/site"]);
    fork.build().arg("--extra=../elsewhere").fails_with(&["../elsewhere"]);
}

#[test]
fn without_a_library_the_headers_and_the_ltoir_are_built_and_a_kernel_links() {
    let folder = scratch();
    let prefix = folder.path().join("nccl");
    let printed = cli(&["build", "--arch=90", "--no-library", "--ltoir", "--prefix"]).arg(&prefix).log();
    assert!(!printed.contains("Compiling NCCL"), "{printed}");
    assert_eq!(hashes(&prefix.join("include")), hashes(&smoke().join("include")));
    assert_eq!(hashes(&prefix.join("lib")).into_keys().collect::<Vec<_>>(), ["./libnccl_device.ltoir"]);
    assert_eq!(cli(&["inspect", "--json"]).arg(&prefix).json()["plan"]["ltoir"], "sm_90");
    cli(&["pack", "--wheel"]).arg(&prefix).fails_with(&["has no library"]);
    assert!(!cli(&["env"]).arg(&prefix).succeeds().contains("NCCL_SO_PATH"));

    after_env(&prefix, folder.path(), r#""$EXAMPLES/bitcode/build-ltoir.sh" ."#).succeeds();
    contains_all(
        &cuobjdump(&["-sass"], &folder.path().join("kernel.cubin")),
        &["Function : reverse", "BAR.SYNC"],
    );
    // A kernel that takes the address of each C function of the bitcode links only if the LTO-IR has them all.
    let mut list = command(found("clang").with_file_name("llvm-nm"));
    let listed = list
        .args(["--defined-only", "--extern-only", "-j"])
        .arg(smoke().join("lib/libnccl_device.bc"))
        .succeeds();
    let names: Vec<_> = listed.lines().filter(|name| name.starts_with("nccl")).collect();
    assert!(names.contains(&"ncclCoopSize") && names.contains(&"ncclGinPut"), "{names:?}");
    let declared: String =
        names.iter().map(|name| format!("extern \"C\" __device__ void {name}();\n")).collect();
    let stored: String = names.iter().map(|name| format!("*out++ = {name};")).collect();
    write(
        &folder.path().join("all.cu"),
        format!("{declared}__global__ void all(void (**out)()) {{ {stored} }}\n"),
    );
    let link = |ltoir: &str| {
        let script = format!(
            "nvcc -dc -gencode=arch=compute_90,code=lto_90 all.cu; nvcc -arch=sm_90 -dlink -dlto -cubin all.o {ltoir}"
        );
        after_env(&prefix, folder.path(), &script).outcome()
    };
    let (with, without) = (link("nccl/lib/libnccl_device.ltoir"), link(""));
    assert!(with.0 && !without.0, "{with:?} {without:?}");
}
