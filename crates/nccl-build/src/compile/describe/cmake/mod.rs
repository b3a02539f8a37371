//! Configures the tree's CMake port, and asks CMake's File API what it would compile and link.

mod corrections;
mod reply;
mod steps;

use std::{path::Path, process::Command};

use reply::Reply;

use super::description::{Listed, Undescribed};
use crate::compile::{diagnose, workspace::Workspace};
use crate::{error::Result, files, source::Tree, tools::builders};

pub(super) fn command(workspace: &Workspace<'_>) -> Result<Command> {
    let Workspace { context, recipe, tree, commands, .. } = workspace;
    let cmake = builders::find_cmake(context).map_err(|error| error.or("set NCCL_SRC_BUILD_SYSTEM=make"))?;
    // The port of 2.28 names some outputs twice, which Ninja refuses.
    let suits_ninja = !recipe.version.starts_with("2.28.");
    let (target, generator) = (&context.settings.target, builders::find_generator(context, suits_ninja)?);
    let shown = |path: &Path| path.display().to_string();
    let mut definitions = vec![
        ("CMAKE_MODULE_PATH", shown(&tree.builtin_dir().join("cmake"))),
        ("CMAKE_MAKE_PROGRAM", shown(&tree.plain(&generator.program, "build-tool")?)),
        ("Python3_EXECUTABLE", shown(&workspace.python)),
        ("CMAKE_CXX_COMPILER", shown(&commands.cxx)),
        ("CMAKE_C_COMPILER", shown(&commands.cxx) + ";-xc"),
        ("CMAKE_CUDA_COMPILER", shown(&commands.nvcc)),
        ("NCCL_SRC_CUDA_VERSION", recipe.cuda_version.clone()),
        ("NCCL_SRC_CUDA", shown(&tree.cuda_dir())),
    ];
    if target.is_cross() {
        definitions
            .extend([("CMAKE_SYSTEM_NAME", "Linux".into()), ("CMAKE_SYSTEM_PROCESSOR", target.cpu.clone())]);
    }
    let mut command = workspace.processes.command(&cmake);
    command.current_dir(&tree.root).arg("-S").arg(tree.source_dir()).arg("-B").arg(tree.build_dir());
    command.args(["-G", if generator.is_ninja { "Ninja" } else { "Unix Makefiles" }]);
    command.args(definitions.iter().map(|(name, value)| format!("-D{name}={value}")));
    command.args(corrections::DEFINITIONS.map(|definition| format!("-DCMAKE_{definition}")));
    Ok(command)
}

pub(super) fn steps(workspace: &Workspace<'_>, source: &Tree, cmake: Command) -> Result<Listed, Undescribed> {
    let Workspace { recipe, tree, processes, .. } = workspace;
    let (build_dir, program) = (tree.build_dir(), Path::new(cmake.get_program()).to_owned());
    let broken = |printed: &str| {
        Undescribed::Broken(diagnose::of_build_tool("configuring NCCL", printed, &processes.log.path))
    };
    let run = |command| {
        let ended = processes.run_logged(command, "CMake")?;
        if ended.succeeded { Ok(()) } else { Err(broken(&ended.printed)) }
    };
    Reply::ask(&build_dir)?;
    run(cmake)?;
    let reply = Reply::read(&tree.source_dir(), &build_dir)?;
    let (steps, generated) = steps::of(&reply, &tree.root, recipe, source).map_err(|why| broken(&why))?;
    for (name, rules) in generated {
        let mut generate = processes.command(&program);
        generate.current_dir(&build_dir).args(["--build", ".", "--target", &name, "--"]);
        generate.args(rules.filter(|path| Path::new(path).exists()).map(|path| format!("-f{path}")));
        run(generate)?;
    }

    // Nothing reads CMake's state after this, and the prefix has package files of its own.
    let is_state =
        |part: &str| ["CMakeFiles", ".cmake", "build.ninja"].contains(&part) || part.starts_with(".ninja");
    let state = files::list(&build_dir)?
        .into_iter()
        .filter(|name| name.iter().flat_map(|part| part.to_str()).any(is_state));
    state.chain(["lib".into()]).try_for_each(|name| files::remove(&build_dir.join(name)))?;
    Ok((steps, reply.build_files))
}
