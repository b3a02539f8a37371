//! Builds a folder of the source by its own Makefile, and gathers what that makes.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    compile::Setup,
    error::{Error, ErrorKind, Result},
    files,
    model::manifest::{Entries, Entry, resolve_link},
    store::{
        contents::{INSTALLED, Outputs, entry_on_disk},
        elf, inputs,
    },
    tools::builders,
};

/// The C compiler that came with a C++ compiler.
fn c_compiler(cxx: &Path) -> Option<PathBuf> {
    let (name, pairs) = (files::name_of(cxx), [("clang++", "clang"), ("g++", "gcc"), ("c++", "cc")]);
    let renamed = pairs.iter().find(|(old, _)| name.contains(old)).map(|(old, new)| name.replace(old, new));
    Some(cxx.with_file_name(renamed?)).filter(|path| files::is_program(path))
}

/// Scripts under the usual names of the compilers. They add the plan's flags, which a Makefile may not read.
fn write_compilers(setup: &Setup<'_>, folder: &Path) -> Result<()> {
    let (flags, cxx) = (&setup.resolved.recipe.flags, &setup.resolved.cxx.path);
    let quoted =
        |words: &[String]| shlex::try_join(words.iter().map(String::as_str)).expect("none holds a NUL");
    let map = [format!("-ffile-prefix-map={}=.", setup.tree.root.display())];
    let compilers = [
        (["c++", "g++"], Some(cxx.clone()), [&map[..], &flags.cxx, &flags.user_cxx].concat()),
        (["cc", "gcc"], c_compiler(cxx), [&map[..], &flags.cxx].concat()),
    ];
    for (names, program, compiling) in compilers {
        let text = match program.map(|path| quoted(&[path.display().to_string()])) {
            // As in the library, flags for host code do not reach what nvcc compiles.
            Some(program) => format!(
                "[ -z \"$NVVMIR_LIBRARY_DIR\" ] || exec {program} \"$@\"\n\
                 case \" $* \" in *' -'[cEMS]' '* | *' -MM '*) exec {program} \"$@\" {0} ;; esac\n\
                 exec {program} \"$@\" {0} {1}",
                quoted(&compiling),
                quoted(&[&flags.link[..], &flags.user_link].concat())
            ),
            None => "echo 'error: no C compiler lies beside the C++ compiler' >&2; exit 1".into(),
        };
        let script = format!("#!/bin/sh\n{text}\n");
        names
            .iter()
            .try_for_each(|name| files::write_atomically(&folder.join(name), script.as_bytes(), true))?;
    }
    Ok(())
}

/// Where a file goes that the Makefile left outside the folders of a prefix. NCCL looks for plugins by name.
fn place_of(name: &str, entry: &Entry) -> Option<String> {
    let is_library = name.ends_with(".so") || name.contains(".so.") || name.ends_with(".a");
    let is_program = matches!(entry, Entry::File(bytes) if elf::system_versions(bytes).is_some());
    (is_library || is_program).then(|| format!("{}/{name}", if is_library { "lib" } else { "bin" }))
}

fn gather(setup: &Setup<'_>, before: &Entries) -> Result<Entries> {
    let (source, mut made) = (setup.resolved.source.tree(setup.context)?, Entries::new());
    for (top, is_build) in [(setup.tree.source_dir(), false), (setup.tree.build_dir(), true)] {
        for path in files::list(&top)? {
            let name = path.to_string_lossy().into_owned();
            let Some(entry) = entry_on_disk(&top.join(&path))
                .filter(|_| is_build || !source.is_untouched(&name, &top.join(&path)))
            else {
                continue;
            };
            let is_in_place = is_build && INSTALLED.iter().any(|folder| path.starts_with(folder));
            let place = if is_in_place { Some(name) } else { place_of(&files::name_of(&path), &entry) };
            let Some(place) = place.filter(|place| before.get(place) != Some(&entry)) else { continue };
            let leads_outside =
                matches!(&entry, Entry::Link(target) if resolve_link(&place, target).is_none());
            made.insert(
                place,
                if leads_outside { Entry::File(files::read(&top.join(&path))?) } else { entry },
            );
        }
    }
    Ok(made)
}

fn command(setup: &Setup<'_>, folder: &str) -> Result<Command> {
    let (tree, recipe, compilers) =
        (&setup.tree, &setup.resolved.recipe, setup.tree.glue_dir().join("compilers-of-extras"));
    write_compilers(setup, &compilers)?;
    let gencode: Vec<_> = recipe.gencode.iter().map(|value| format!("-gencode={value}")).collect();
    let mut make = setup.processes.command(&builders::find_make(setup.context)?);
    make.current_dir(tree.source_dir().join(folder));
    for (name, path) in [
        ("BUILDDIR", tree.build_dir()),
        ("NCCL_HOME", tree.build_dir()),
        ("CUDA_HOME", tree.cuda_dir()),
        ("CC", compilers.join("gcc")),
        ("CXX", compilers.join("g++")),
    ] {
        make.arg(format!("{name}={}", path.display()));
    }
    make.arg(format!("NVCC_GENCODE={}", gencode.join(" ")));
    make.args(recipe.options.iter().map(|(name, value)| format!("{name}={value}")));
    setup.processes.search_first(&mut make, &[compilers, tree.cuda_dir().join("bin")]);
    let linked = ["build/lib", "cuda/lib64", "cuda/lib64/stubs"]
        .map(|name| tree.root.join(name).display().to_string());
    let users = setup.context.settings.tools.environment.visible.get(std::ffi::OsStr::new("LIBRARY_PATH"));
    make.env(
        "LIBRARY_PATH",
        linked.into_iter().chain(users.map(|path| path.display().to_string())).collect::<Vec<_>>().join(":"),
    );
    make.env("NVCC_PREPEND_FLAGS", recipe.flags.user_nvcc_prepend.join(" "));
    make.env("NVCC_APPEND_FLAGS", recipe.flags.user_nvcc_append.join(" "));
    make.env_remove("GIT_DIR").env("GIT_CEILING_DIRECTORIES", &tree.root).env("GIT_ALLOW_PROTOCOL", "none");
    Ok(make)
}

/// What make would run to build all of it, with the hashes of the outside files that those commands name.
pub(super) fn commands(setup: &Setup<'_>, folder: &str) -> Result<String> {
    let mut make = command(setup, folder)?;
    make.args(["--dry-run", "--always-make", "--keep-going"]);
    let (said, from) = (setup.processes.run(make)?.said, setup.tree.source_dir().join(folder));
    let words = said.split(|c: char| c.is_whitespace() || "'\"`<>|;=()".contains(c));
    let named = words.map(|word| from.join(word)).filter(|path| path.is_file() && !path.starts_with("/proc"));
    let hashes: String = setup.tree.outside_only(named.collect()).map(|path| inputs::digest(&path)).collect();
    Ok(said.replace(&*setup.tree.root.to_string_lossy(), "") + &hashes)
}

pub(super) fn build(setup: &Setup<'_>, folder: &str, before: &Entries) -> Result<Outputs> {
    let (tree, recipe, mut make) = (&setup.tree, &setup.resolved.recipe, command(setup, folder)?);
    make.arg(format!("-j{}", setup.jobs));
    super::run(setup, make, &format!("building the extra {folder}"))?;

    let mut entries = gather(setup, before)?;
    let refused = |what: String, fix| {
        Err(Error::new(format!("the extra {folder} {what}"), fix).of_kind(ErrorKind::Compile))
    };
    if entries.is_empty() {
        return refused(
            "made no library, program or header".into(),
            "make that the first target of its Makefile",
        );
    } else if let Some(name) = entries.keys().find(|name| before.contains_key(*name)) {
        return refused(format!("would replace {name}"), "give its output another name, or build it apart");
    }
    let mut reproducible = true;
    for (name, entry) in &mut entries {
        let Entry::File(bytes) = entry else { continue };
        if elf::normalise_archive(bytes).is_none()
            && !recipe.flags.user_link.iter().any(|flag| flag.contains("-rpath"))
        {
            elf::remove_rpath(bytes);
        }
        let names_the_tree = files::contains(bytes, &tree.root.to_string_lossy());
        if names_the_tree && !files::contains(bytes, ".nv_fatbin") {
            setup
                .context
                .report
                .warn(format!("{name} names the folder that it was built in, which does not last"));
        }
        // By itself, nvcc puts random numbers into the names of symbols.
        reproducible &= !names_the_tree && !files::contains(bytes, ".nv_fatbin");
    }
    Ok(Outputs { entries, reproducible, ..Outputs::default() })
}
