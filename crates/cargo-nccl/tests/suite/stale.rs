//! A library is always the one that a clean build would give.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    time::{Duration, SystemTime},
};

use crate::{fork::Fork, support::*};

#[test]
fn a_forks_cmake_setting_takes_effect_in_a_warm_tree_and_reaches_no_other_build() {
    let stock = hashes(&build("smoke-shared", &SMOKE));
    let fork = Fork::new();
    let binds_now = || dynamic_section(&fork.library()).contains("NOW");
    fork.edit("CMakeLists.txt", "option(TRACE ", "option(EAGER \"\" OFF)\nif(EAGER)\nset(CMAKE_SHARED_LINKER_FLAGS -Wl,-z,now)\nendif()\noption(TRACE ");
    fork.build().succeeds();
    assert!(!binds_now());
    fork.edit("CMakeLists.txt", "EAGER \"\" OFF", "EAGER \"\" ON");
    fork.build().succeeds();
    assert!(binds_now());

    // A file that nothing reads gives the stock source a key that is not in the cache.
    let again = Fork::new();
    write(&again.source.join("note.txt"), again.source.to_str().unwrap());
    contains_all(&again.build().log(), &["Compiling NCCL"]);
    assert_eq!(hashes(&again.path("out"))["./lib/libnccl.so.2.29.7"], stock["./lib/libnccl.so.2.29.7"]);
}

#[test]
fn an_outside_header_a_wrapper_script_and_a_linked_library_are_checked() {
    let fork = Fork::miniature();
    let define = |word: &str| format!("#define WORD \"{word}\"\n");
    let build = || {
        let mut build = fork.build();
        build.env("CXXFLAGS", "-Iext -include site.h");
        build
    };
    for word in ["first", "other"] {
        write(&fork.path("ext/site.h"), define(word));
        // Only the contents differ.
        File::open(fork.path("ext/site.h")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(build().log().contains("Compiling") && fork.word() == word);
    }
    contains_all(&build().log(), &["Cached"]);

    for word in ["one", "two"] {
        write_script(&fork.path("wrapper"), &format!("exec g++ -DWORD='\"{word}\"' \"$@\""));
        fork.build().env("CXX", fork.path("wrapper")).succeeds();
        assert_eq!(fork.word(), word);
    }

    fork.append(
        "src/probe.cc",
        "extern \"C\" const char* site();\nAPI const char* ncclSite() { return site(); }\n",
    );
    for word in ["site-one", "site-two"] {
        write(&fork.path("site.c"), format!("const char* site() {{ return \"{word}\"; }}"));
        command("sh")
            .current_dir(fork.path(""))
            .args(["-ec", "cc -fPIC -c site.c; ar r ext/libsite.a site.o"])
            .succeeds();
        fork.build().env("LDFLAGS", "-Lext -lsite").succeeds();
        assert!(holds(&fork.library(), word));
    }
}

#[test]
fn a_variable_is_hidden_from_the_compilers_or_is_in_the_key() {
    let fork = Fork::miniature();
    let bytes = |variables: &[(&str, &str)]| {
        fork.build().arg("--cache=off").envs(variables.iter().copied()).succeeds();
        (fs::read(fork.library()).unwrap(), fork.manifest()["key"].clone())
    };
    let plain = bytes(&[]);
    assert!(bytes(&[("OCG_FLAGS", "-O0")]) == plain);
    let passed = bytes(&[("OCG_FLAGS", "-O0"), ("NCCL_SRC_PASS_ENV", "OCG_FLAGS")]);
    assert!(passed.0 != plain.0 && passed.1 != plain.1);
}

#[test]
fn contents_decide_and_no_clock_does() {
    let fork = Fork::miniature();
    fork.build().succeeds();
    // As after the clock has stepped back: all that was built lies in the future.
    command("find")
        .arg(Fork::cache_of_miniatures())
        .args(["-exec", "touch", "-h", "-d", "+1 hour", "{}", "+"])
        .succeeds();
    fork.edit("src/probe.cc", "\"plain\"", &format!("\"later\" /* {:?} */", fork.source));
    let file = File::open(fork.source.join("src/probe.cc")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert_eq!(
        (compiled_objects(&fork.build().log()), fork.word()),
        (vec!["probe.o".to_owned()], "later".to_owned())
    );
    file.set_modified(SystemTime::now()).unwrap();
    contains_all(&fork.build().log(), &["Cached"]);
}

#[test]
fn a_new_header_that_changes_what_is_included_is_noticed() {
    let fork = Fork::miniature();
    fork.edit(
        "src/probe.cc",
        "#ifndef WORD",
        "#if __has_include(\"local.h\")\n#include \"local.h\"\n#endif\n#ifndef WORD",
    );
    fork.build().succeeds();
    write(&fork.source.join("src/local.h"), "#define WORD \"local\"\n");
    fork.build().succeeds();
    assert_eq!(fork.word(), "local");
}

#[test]
fn a_library_that_names_its_build_folder_is_not_called_reproducible() {
    let fork = Fork::miniature();
    for (flags, is_reproducible) in [("-g", false), ("-O2", true)] {
        fork.build().env("CXXFLAGS", flags).succeeds();
        assert_eq!(fork.manifest()["reproducible"], is_reproducible);
        let sections = command("readelf").arg("-S").arg(fork.library()).succeeds();
        assert_eq!(sections.contains(".debug_info"), !is_reproducible);
    }
}

#[test]
fn all_that_a_build_could_read_is_source_and_noise_is_not() {
    let fork = Fork::new();
    let mut keys = vec![fork.plan()["key"].clone()];
    for name in ["src/init.cc~", "src/.init.cc.swp", "build/obj/x.o", "README.md"] {
        write(&fork.source.join(name), "x");
        assert_eq!(fork.plan()["key"], keys[0], "{name}");
    }
    for name in ["build_options.cmake", "build_support/flags.h"] {
        write(&fork.source.join(name), "x");
        let key = fork.plan()["key"].clone();
        assert!(!keys.contains(&key), "{name}");
        keys.push(key);
    }
    fork.run("plan").args(["--sha256", SHA256]).fails_with(&["--sha256 is", "the files of"]);
}

#[test]
fn a_linked_folder_in_an_archive_is_compiled() {
    let fork = Fork::miniature();
    write(&fork.source.join("site/word.h"), "#define WORD \"linked\"\n");
    symlink("../site", fork.source.join("src/site")).unwrap();
    fork.edit("src/probe.cc", "#ifndef", "#include \"site/word.h\"\n#ifndef");
    command("tar").arg("czf").arg(fork.path("fork.tgz")).arg("-C").arg(&fork.source).arg(".").succeeds();
    let mut build = cli(&["build", "--arch=90", "--archive=fork.tgz", "--prefix=out"]);
    build.env("NCCL_SRC_CACHE", Fork::cache_of_miniatures());
    build.current_dir(fork.path("")).succeeds();
    assert_eq!(fork.word(), "linked");
}

#[test]
fn a_build_file_outside_the_tree_or_beside_it_is_checked() {
    let fork = Fork::miniature();
    fork.append("makefiles/common.mk", &format!("include {}\n", fork.path("far/site.mk").display()));
    for word in ["one", "two"] {
        write(&fork.path("far/site.mk"), format!("CXXFLAGS += -DWORD='\"{word}\"'\n"));
        assert!(fork.build().log().contains("Compiling") && fork.word() == word);
    }

    // Two copies of one source, each with its own neighbour.
    for word in ["left", "right"] {
        let fork = Fork::miniature();
        write(&fork.source.join("note.txt"), "the same");
        fork.edit("src/Makefile", "\nINCTARGETS :=", "\ninclude ../../site/flags.mk\nINCTARGETS :=");
        write(&fork.path("site/flags.mk"), "CXXFLAGS += -include ../../site/word.h\n");
        for word in [word.to_owned(), word.to_uppercase()] {
            write(&fork.path("site/word.h"), format!("#define WORD \"{word}\"\n"));
            fork.build().succeeds();
            assert_eq!(fork.word(), word);
        }
    }
}

#[test]
fn a_cmake_file_outside_the_tree_is_checked_and_the_tools_own_options_count() {
    let fork = Fork::new();
    fork.append("src/CMakeLists.txt", &format!("include({})\n", fork.path("site.cmake").display()));
    for (option, binds_now) in [("lazy", false), ("now", true)] {
        write(&fork.path("site.cmake"), format!("target_link_options(ncclras PRIVATE -Wl,-z,{option})\n"));
        fork.build().succeeds();
        assert_eq!(fork.manifest()["plan"]["build_system"], "cmake");
        assert_eq!(dynamic_section(&fork.path("out/bin/ncclras")).contains("NOW"), binds_now);
    }
}

#[test]
fn a_new_file_that_hides_another_or_is_asked_about_is_noticed() {
    let fork = Fork::miniature();
    let define = |path: &str, word: &str| write(&fork.path(path), format!("#define WORD \"{word}\"\n"));
    let asks =
        "#if __has_include(\"own.cu\")\n#include \"own.cu\"\n#else\n#include <word.h>\n#endif\n#ifndef WORD";
    fork.edit("src/probe.cc", "#ifndef WORD", asks);
    fork.append("makefiles/common.mk", &format!("CXXFLAGS += -I{}\n", fork.path("flag").display()));
    let search_path = format!("{}:{}", fork.path("first").display(), fork.path("last").display());
    for (path, word) in
        [("last/word.h", "a"), ("first/word.h", "b"), ("flag/word.h", "c"), ("nccl-2.29.7-1/src/own.cu", "d")]
    {
        define(path, word);
        fork.build().env("CPATH", &search_path).env("NCCL_SRC_PASS_ENV", "CPATH").succeeds();
        assert_eq!(fork.word(), word);
    }
}

#[test]
fn a_hit_is_checked_against_the_commands_that_the_build_files_give_now() {
    let fork = Fork::miniature();
    let (far, nearby) = (fork.path("far/word.txt"), fork.path("word.txt"));
    fork.append("makefiles/common.mk", &format!("CXXFLAGS += -DWORD='\"$(shell cat {})\"'\n", far.display()));
    let makefile = "libsite.so: site.c\n\t$(CC) -shared -DW='\"$(shell cat ../../../word.txt)\"' $< -o $@\n";
    write(&fork.source.join("contrib/site/Makefile"), makefile);
    write(&fork.source.join("contrib/site/site.c"), "const char* word = W;\n");
    let build = || fork.build().arg("--extra=contrib/site").log();
    for (word, extras) in [("one", "left"), ("two", "left"), ("two", "right")] {
        write(&far, word);
        write(&nearby, extras);
        assert!(!build().contains("Cached") && fork.word() == word);
        assert!(holds(&fork.path("out/lib/libsite.so"), extras));
    }
    contains_all(&build(), &["Cached"]);

    let read = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = read.clone();
    let watched = nccl_build::Build::new().source_dir(&fork.source).archs("90").extra("contrib/site");
    let note = move |event: nccl_build::Event<'_>| {
        if let nccl_build::Event::PathRead(path) = event {
            noted.lock().unwrap().push(path.to_owned());
        }
    };
    watched.cache(Fork::cache_of_miniatures()).on_event(note).plan().unwrap();
    assert!([far, nearby].iter().all(|path| read.lock().unwrap().contains(path)));
}

#[test]
fn a_file_that_cmake_reads_outside_the_tree_is_checked() {
    let fork = Fork::new();
    let reads = "file(READ ${CMAKE_SOURCE_DIR}/../binding.txt BINDING)\ntarget_link_options(ncclras PRIVATE -Wl,-z,${BINDING})\n";
    fork.append("src/CMakeLists.txt", reads);
    for (option, binds_now) in [("lazy", false), ("now", true)] {
        write(&fork.path("binding.txt"), option);
        fork.build().succeeds();
        assert_eq!(dynamic_section(&fork.path("out/bin/ncclras")).contains("NOW"), binds_now);
    }
    contains_all(&fork.build().log(), &["Cached NCCL"]);
}

#[test]
fn dot_files_that_the_build_names_count_and_what_was_built_by_hand_does_not() {
    let fork = Fork::miniature();
    fork.append("makefiles/common.mk", "-include $(dir $(lastword $(MAKEFILE_LIST))).site.mk\n");
    write(&fork.source.join("makefiles/.site.mk"), "CXXFLAGS += -DWORD='\"dotted\"'\n");
    let extra = fork.source.join("contrib/site");
    write(&extra.join("Makefile"), "-include .config\nlibsite.so: site.o\n\t$(CC) -shared $< -o $@\n");
    write(&extra.join(".config"), "CFLAGS += -DCONFIGURED='\"configured\"'\n");
    write(&extra.join("site.c"), "const char* word = \"old-\" CONFIGURED;\n");
    command("make").current_dir(&extra).succeeds();
    fork.edit("contrib/site/site.c", "old-", "new-");
    fork.build().arg("--extra=contrib/site").succeeds();
    assert!(fork.word() == "dotted" && holds(&fork.path("out/lib/libsite.so"), "new-configured"));
}

#[test]
fn the_build_files_are_asked_again_only_after_an_edit_to_a_file_that_they_open() {
    for build_system in ["make", "cmake"] {
        let fork = Fork::new();
        let answers = || {
            let mut plan = cli(&["plan", "--arch=90", "--build-system", build_system, "--source-dir"]);
            plan.arg(&fork.source).arg("--cache").arg(fork.path("cache")).succeeds();
            let mut kept = hashes(&fork.path("cache"));
            kept.retain(|name, _| name.contains("/described/"));
            kept
        };
        let first = answers();
        fork.append("src/init.cc", "int siteValue;\n");
        assert_eq!(answers(), first, "{build_system}");
        fork.append("src/nccl.h.in", "// site\n");
        assert_ne!(answers(), first, "{build_system}");
    }
}
