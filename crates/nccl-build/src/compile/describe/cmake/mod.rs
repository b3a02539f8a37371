//! Configures the tree's CMake port, and asks CMake's File API what it would compile and link.

mod corrections;
mod reply;
mod steps;

use std::process::Command;

use reply::Reply;

use super::description::Listed;
use crate::tools::builders;
use crate::{compile::diagnose, compile::workspace::Workspace, files, prelude::*, source::Tree};

pub(super) fn command(workspace: &Workspace<'_>) -> Result<Command> {
    let Workspace { context, recipe, request, tree, commands, .. } = workspace;
    let cmake = builders::find_cmake(context).map_err(|error| error.or("set NCCL_SRC_BUILD_SYSTEM=make"))?;
    // The port of 2.28 names some outputs twice, which Ninja refuses.
    let (generator, program) = builders::find_generator(context, !recipe.version.starts_with("2.28."))?;
    let definitions = [
        ("CMAKE_MODULE_PATH", tree.builtin_dir.join("cmake").to_text()),
        ("CMAKE_MAKE_PROGRAM", tree.plain(&program, "build-tool")?.to_text()),
        ("Python3_EXECUTABLE", workspace.python.to_text()),
        ("CMAKE_CXX_COMPILER", request.tools.cxx.path.to_text()),
        ("CMAKE_C_COMPILER", request.tools.cxx.path.to_text() + ";-xc"),
        ("CMAKE_CUDA_COMPILER", commands.nvcc.to_text()),
        ("NCCL_SRC_CUDA_VERSION", recipe.cuda_version.clone()),
        ("NCCL_SRC_CUDA", tree.cuda_dir.to_text()),
    ];
    let (mut command, target) = (workspace.processes.command(&cmake), &context.settings.target);
    command.current_dir(&tree.root).arg("-S").arg(&tree.source_dir).arg("-B").arg(&tree.build_dir);
    command.args(["-G", generator]).args(definitions.map(|(name, value)| format!("-D{name}={value}")));
    if target.is_cross() {
        command.arg("-DCMAKE_SYSTEM_NAME=Linux").arg(format!("-DCMAKE_SYSTEM_PROCESSOR={}", target.cpu));
    }
    command.args(corrections::DEFINITIONS.map(|definition| format!("-DCMAKE_{definition}")));
    Ok(command)
}

pub(super) fn steps(workspace: &Workspace<'_>, source: &Tree, cmake: Command) -> Result<Listed> {
    let Workspace { recipe, tree, processes, .. } = workspace;
    let (build_dir, program) = (&tree.build_dir, PathBuf::from(cmake.get_program()));
    let broken = |printed: &str| diagnose::of_build_tool("configuring NCCL", printed, &processes.log.path);
    let run = |command| {
        let ended = processes.run_logged(command, "CMake")?;
        if ended.succeeded { Ok(()) } else { Err(broken(&ended.printed)) }
    };
    Reply::ask(build_dir).and_then(|()| run(cmake))?;
    let reply = Reply::read(&tree.source_dir, build_dir)?;
    let root = tree.root.to_text();
    let (steps, generated) = steps::of(&reply, &root, recipe, source).map_err(|why| broken(&why))?;
    for (name, rules) in generated {
        let mut generate = processes.command(&program);
        generate.current_dir(build_dir).args(["--build", ".", "--target", &name, "--"]);
        generate.args(rules.filter(|path| Path::new(path).exists()).map(|path| format!("-f{path}")));
        run(generate)?;
    }

    // Nothing reads CMake's state after this, and the prefix has package files of its own.
    let is_state = |part: &str| part.is_among("CMakeFiles .cmake build.ninja") || part.starts_with(".ninja");
    let state = files::list(build_dir)?.into_iter().filter(|name| name.to_text().split('/').any(is_state));
    state.chain(["lib".into()]).try_for_each(|name| files::remove(&build_dir.join(name)))?;
    Ok((steps, reply.build_files))
}
