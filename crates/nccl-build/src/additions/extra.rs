//! Builds a folder of the source by its own Makefile, and gathers what that makes.

use std::process::Command;

use crate::compile::workspace::{Commands, WorkTree, Workspace};
use crate::model::{Entries, Entry, Recipe};
use crate::platform::{elf, linker, names};
use crate::store::{INSTALLED, Outputs};
use crate::tools::builders;
use crate::{files, platform, prelude::*, source::Tree, store::contents::entry_on_disk, text::for_shell};

/// The C compiler that came with a C++ compiler.
fn c_compiler(cxx: &Path) -> Option<PathBuf> {
    let (name, pairs) = (files::name_of(cxx), [("clang++", "clang"), ("g++", "gcc"), ("c++", "cc")]);
    let renamed = pairs.iter().find(|(old, _)| name.contains(old)).map(|(old, new)| name.replace(old, new));
    Some(cxx.with_file_name(renamed?)).filter(|path| platform::is_program(path))
}

/// Scripts under the usual names of the compilers. They add the plan's flags, which a Makefile may not read.
fn write_compilers(commands: &Commands<'_>, folder: &Path) -> Result<()> {
    let Commands { recipe: Recipe { flags, .. }, tools, root, .. } = commands;
    let ours = [&[format!("-ffile-prefix-map={}=.", root.display())], &flags.cxx[..]].concat();
    let linking = for_shell(flags.link.iter().chain(&flags.user_link));
    for (names, program, compiling) in [
        (["c++", "g++"], Some(tools.cxx.path.clone()), for_shell(ours.iter().chain(&flags.user_cxx))),
        (["cc", "gcc"], c_compiler(&tools.cxx.path), for_shell(&ours)),
    ] {
        let text = match program.map(|path| for_shell([&path.to_text()])) {
            // As in the library, flags for host code do not reach what nvcc compiles.
            Some(program) => format!(
                "[ -z \"$NVVMIR_LIBRARY_DIR\" ] || exec {program} \"$@\"\n\
                 case \" $* \" in *' -'[cEMS]' '* | *' -MM '*) exec {program} \"$@\" {compiling} ;; esac\n\
                 exec {program} \"$@\" {compiling} {linking}"
            ),
            None => "echo 'error: no C compiler lies next to the C++ compiler' >&2; exit 1".into(),
        };
        let script = format!("#!/bin/sh\n{text}\n");
        names.iter().try_for_each(|name| files::write_program(&folder.join(name), &script))?;
    }
    Ok(())
}

/// Where a file goes that the Makefile left outside the folders of a prefix. NCCL looks for plugins by name.
fn place_of(path: &Path, entry: &Entry) -> Option<String> {
    let name = files::name_of(path);
    let is_library = names::is_shared_library(&name) || name.ends_with(".a");
    let is_program = matches!(entry, Entry::File(bytes) if elf::system_versions(bytes).is_some());
    (is_library || is_program).then(|| format!("{}/{name}", if is_library { "lib" } else { "bin" }))
}

fn gather(tree: &WorkTree, source: &Tree, before: &Entries) -> Result<Entries> {
    let mut made = Entries::new();
    for (top, is_build) in [(&tree.source_dir, false), (&tree.build_dir, true)] {
        for name in files::list(top)? {
            let path = top.join(&name);
            let is_new = is_build || !source.is_untouched(&name.to_text(), &path);
            let Some(entry) = entry_on_disk(&path).filter(|_| is_new) else { continue };
            let is_in_place = is_build && INSTALLED.iter().any(|folder| name.starts_with(folder));
            let place = if is_in_place { Some(name.to_text()) } else { place_of(&name, &entry) };
            let Some(place) = place.filter(|place| before.get(place) != Some(&entry)) else { continue };
            let entry = if entry.leads_outside(&place) { Entry::File(files::read(&path)?) } else { entry };
            made.insert(place, entry);
        }
    }
    Ok(made)
}

fn command(workspace: &Workspace<'_>, folder: &str) -> Result<Command> {
    let Workspace { context, tree, recipe, processes, .. } = workspace;
    let (compilers, root) = (tree.builtin_dir.join("compilers-of-extras"), tree.root.display());
    write_compilers(&workspace.commands, &compilers)?;
    let mut make = processes.command(&builders::find_make(context)?);
    make.current_dir(tree.source_dir.join(folder));
    make.args(format!("BUILDDIR={root}/build NCCL_HOME={root}/build CUDA_HOME={root}/cuda").words());
    make.args(format!("CC={0}/gcc CXX={0}/g++", compilers.display()).words()).args(recipe.make_variables());
    make.env("PATH", processes.search_path(&[compilers, tree.cuda_dir.join("bin")]));
    let linked = format!("{root}/build/lib:{root}/cuda/lib64:{root}/cuda/lib64/stubs");
    let users = context.settings.tools.environment.get("LIBRARY_PATH");
    make.env("LIBRARY_PATH", join([&*linked].into_iter().chain(users), ":"));
    make.env("NVCC_PREPEND_FLAGS", recipe.flags.user_nvcc_prepend.join(" "));
    make.env("NVCC_APPEND_FLAGS", recipe.flags.user_nvcc_append.join(" "));
    make.env_remove("GIT_DIR").env("GIT_CEILING_DIRECTORIES", &tree.root).env("GIT_ALLOW_PROTOCOL", "none");
    Ok(make)
}

/// What make would run to build all of it, with the hashes of the outside files that those commands name.
pub(super) fn commands(workspace: &Workspace<'_>, folder: &str) -> Result<String> {
    let mut make = command(workspace, folder)?;
    make.args(["--dry-run", "--always-make", "--keep-going"]);
    let (printed, from) = (workspace.processes.run(make)?.printed, workspace.tree.source_dir.join(folder));
    let words = printed.split(|c: char| c.is_whitespace() || "'\"`<>|;=()".contains(c));
    let named = words.map(|word| from.join(word)).filter(|path| path.is_file() && !path.starts_with("/proc"));
    let hashes: String = workspace.tree.outside_only(named).into_iter().map(|(digest, _)| digest).collect();
    Ok(printed.replace(&*workspace.tree.root.to_string_lossy(), "") + &hashes)
}

pub(super) fn build(workspace: &Workspace<'_>, folder: &str, before: &Entries) -> Result<Outputs> {
    let (Workspace { context, tree, recipe, .. }, mut make) = (workspace, command(workspace, folder)?);
    make.arg(format!("-j{}", workspace.processes.jobs));
    workspace.run_unseen(make, &format!("building the extra {folder}"))?;

    let (mut entries, mut reproducible) = (gather(tree, workspace.source, before)?, true);
    bail_if!(entries.is_empty(), Compile: "the extra {folder} made no library, program or header";
        fix: "make that the first target of its Makefile");
    for (name, entry) in &mut entries {
        bail_if!(before.contains_key(name), Compile: "the extra {folder} would replace {name}";
            fix: "give its output another name, or build it apart");
        let Entry::File(bytes) = entry else { continue };
        elf::untie(bytes, recipe.flags.user_link.iter().any(|flag| linker::is_rpath(flag)));
        // By itself, nvcc puts random numbers into the names of symbols.
        let has_kernels = files::contains(bytes, ".nv_fatbin");
        let names_the_tree = files::contains(bytes, &tree.root.to_text());
        if names_the_tree && !has_kernels {
            context.warn(format!("{name} names the folder that it was built in, which does not last"));
        }
        reproducible &= !names_the_tree && !has_kernels;
    }
    Ok(Outputs { entries, reproducible, ..Outputs::default() })
}
