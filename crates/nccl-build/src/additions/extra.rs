//! Builds a folder of the source by its own Makefile, and gathers what that makes.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compile::workspace::{Commands, WorkTree, Workspace};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Entries, Entry, manifest::resolve_link};
use crate::platform::{self, elf, linker, names};
use crate::store::{INSTALLED, Outputs, contents::entry_on_disk};
use crate::{files, source::Tree, tools::builders};

/// The C compiler that came with a C++ compiler.
fn c_compiler(cxx: &Path) -> Option<PathBuf> {
    let (name, pairs) = (files::name_of(cxx), [("clang++", "clang"), ("g++", "gcc"), ("c++", "cc")]);
    let renamed = pairs.iter().find(|(old, _)| name.contains(old)).map(|(old, new)| name.replace(old, new));
    Some(cxx.with_file_name(renamed?)).filter(|path| platform::is_program(path))
}

/// Scripts under the usual names of the compilers. They add the plan's flags, which a Makefile may not read.
fn write_compilers(Commands { flags, cxx, root, .. }: &Commands, folder: &Path) -> Result<()> {
    let quoted =
        |words: &[String]| shlex::try_join(words.iter().map(String::as_str)).expect("none holds a NUL");
    let map = [format!("-ffile-prefix-map={}=.", root.display())];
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
            None => "echo 'error: no C compiler lies next to the C++ compiler' >&2; exit 1".into(),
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
    let is_library = names::is_shared_library(name) || name.ends_with(".a");
    let is_program = matches!(entry, Entry::File(bytes) if elf::system_versions(bytes).is_some());
    (is_library || is_program).then(|| format!("{}/{name}", if is_library { "lib" } else { "bin" }))
}

fn gather(tree: &WorkTree, source: &Tree, before: &Entries) -> Result<Entries> {
    let mut made = Entries::new();
    for (top, is_build) in [(tree.source_dir(), false), (tree.build_dir(), true)] {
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
            let entry = if leads_outside { Entry::File(files::read(&top.join(&path))?) } else { entry };
            made.insert(place, entry);
        }
    }
    Ok(made)
}

fn command(workspace: &Workspace<'_>, folder: &str) -> Result<Command> {
    let (tree, recipe, compilers) =
        (&workspace.tree, workspace.recipe, workspace.tree.builtin_dir().join("compilers-of-extras"));
    write_compilers(&workspace.commands, &compilers)?;
    let gencode: Vec<_> = recipe.gencode.iter().map(|value| format!("-gencode={value}")).collect();
    let mut make = workspace.processes.command(&builders::find_make(workspace.context)?);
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
    workspace.processes.search_first(&mut make, &[compilers, tree.cuda_dir().join("bin")]);
    let linked = ["build/lib", "cuda/lib64", "cuda/lib64/stubs"]
        .map(|name| tree.root.join(name).display().to_string());
    let users =
        workspace.context.settings.tools.environment.visible.get(std::ffi::OsStr::new("LIBRARY_PATH"));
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
pub(super) fn commands(workspace: &Workspace<'_>, folder: &str) -> Result<String> {
    let mut make = command(workspace, folder)?;
    make.args(["--dry-run", "--always-make", "--keep-going"]);
    let (printed, from) = (workspace.processes.run(make)?.printed, workspace.tree.source_dir().join(folder));
    let words = printed.split(|c: char| c.is_whitespace() || "'\"`<>|;=()".contains(c));
    let named = words.map(|word| from.join(word)).filter(|path| path.is_file() && !path.starts_with("/proc"));
    let hashes: String = workspace.tree.outside_only(named).into_iter().map(|(digest, _)| digest).collect();
    Ok(printed.replace(&*workspace.tree.root.to_string_lossy(), "") + &hashes)
}

pub(super) fn build(workspace: &Workspace<'_>, folder: &str, before: &Entries) -> Result<Outputs> {
    let (tree, recipe, mut make) = (&workspace.tree, workspace.recipe, command(workspace, folder)?);
    make.arg(format!("-j{}", workspace.processes.jobs));
    workspace.run_unseen(make, &format!("building the extra {folder}"))?;

    let mut entries = gather(tree, workspace.source, before)?;
    let refused = |what: String, fix| {
        Err(Error::new(format!("the extra {folder} {what}"), fix).of_kind(ErrorKind::Compile))
    };
    if entries.is_empty() {
        let fix = "make that the first target of its Makefile";
        return refused("made no library, program or header".into(), fix);
    } else if let Some(name) = entries.keys().find(|name| before.contains_key(*name)) {
        return refused(format!("would replace {name}"), "give its output another name, or build it apart");
    }
    let mut reproducible = true;
    for (name, entry) in &mut entries {
        let Entry::File(bytes) = entry else { continue };
        elf::untie(bytes, recipe.flags.user_link.iter().any(|flag| linker::is_rpath(flag)));
        let names_the_tree = files::contains(bytes, &tree.root.to_string_lossy());
        if names_the_tree && !files::contains(bytes, ".nv_fatbin") {
            let warning = format!("{name} names the folder that it was built in, which does not last");
            workspace.context.events.warn(warning);
        }
        // By itself, nvcc puts random numbers into the names of symbols.
        reproducible &= !names_the_tree && !files::contains(bytes, ".nv_fatbin");
    }
    Ok(Outputs { entries, reproducible, ..Outputs::default() })
}
