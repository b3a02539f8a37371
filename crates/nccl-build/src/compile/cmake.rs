//! Runs CMake, and then Ninja or Make.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    jobs,
    log::Log,
    paths::{self, ToolkitPaths},
    progress::Progress,
    settings::USER_CXX_FLAGS,
    work_tree::{self, WorkTree},
};
use crate::{
    Event,
    config::Config,
    error::{IoResultExt, Result},
    files,
    plan::Resolved,
    process,
    tools::builders::Builders,
};

pub(super) struct CMake<'a> {
    pub config: Config<'a>,
    pub tree: &'a WorkTree,
    pub resolved: &'a Resolved,
    pub builders: &'a Builders,
    pub toolkit: &'a ToolkitPaths,
    pub launcher: Option<PathBuf>,
}

impl CMake<'_> {
    fn command(&self, program: &Path) -> Result<Command> {
        let (tree, flags) = (self.tree, &self.resolved.recipe.flags);
        let mut command = process::command(self.config.context, program);
        command.stdin(tree.lock.try_clone().cannot("share the lock of", &tree.root)?);
        command.current_dir(tree.build_dir());
        command.env("NCCL_SRC_JOB_TREE", &tree.root).env("NCCL_SRC_JOB_RUN", &tree.run_dir);
        // nvcc can fill a small /tmp. A compiler cache's server, though, outlives our folder.
        match &self.launcher {
            Some(launcher) => command.env("NCCL_SRC_JOB_LAUNCHER", launcher),
            None => command.env("TMPDIR", &tree.run_dir),
        };
        if self.resolved.through_sccache {
            command
                .env("NCCL_SRC_JOB_UNITS", paths::private_temporary_dir(self.config.context)?.join("units"));
        }
        for (name, flags) in
            [("NVCC_PREPEND_FLAGS", &flags.user_nvcc_prepend), ("NVCC_APPEND_FLAGS", &flags.user_nvcc_append)]
        {
            let quoted =
                |flag: &String| if flag.contains(' ') { format!("\"{flag}\"") } else { flag.clone() };
            command.envs(
                (!flags.is_empty()).then(|| (name, flags.iter().map(quoted).collect::<Vec<_>>().join(" "))),
            );
        }
        Ok(command)
    }

    fn configure_once(&self, log: &mut Log) -> Result<()> {
        let (tree, resolved, builders) = (self.tree, self.resolved, self.builders);
        let shown = |path: &Path| path.display().to_string();
        let plain = |path: &Path, name| paths::plain(path, &tree.root, name).map(|path| shown(&path));
        let user_flags = format!("@{}", shown(&tree.glue_dir().join(USER_CXX_FLAGS)));
        let mut definitions = vec![
            ("CMAKE_PROJECT_NCCL_INCLUDE", shown(&tree.glue_dir().join("cmake/project.cmake"))),
            // No type that CMake or the port knows: Debug adds -G, and the others NDEBUG.
            ("CMAKE_BUILD_TYPE", "NcclSrc".into()),
            ("CMAKE_MAKE_PROGRAM", plain(&builders.generator.program, "build-tool")?),
            ("Python3_EXECUTABLE", plain(&builders.python, "python3")?),
            ("CMAKE_CXX_COMPILER", shown(&resolved.cxx.path)),
            (
                "CMAKE_CXX_FLAGS",
                if resolved.recipe.flags.user_cxx.is_empty() { String::new() } else { user_flags },
            ),
            // The port enables C for example plugins alone, which are not built.
            ("CMAKE_C_COMPILER", shown(&resolved.cxx.path)),
            ("CMAKE_C_FLAGS", "-x c".into()),
            ("CMAKE_CUDA_COMPILER", shown(&self.toolkit.nvcc)),
            ("CMAKE_CUDA_HOST_COMPILER", shown(&resolved.cxx.path)),
            // CMake links a trial program, and nvcc does not look where pip puts the runtime.
            ("CMAKE_CUDA_FLAGS", format!("-L{}", shown(&self.toolkit.lib))),
            ("CMAKE_CUDA_ARCHITECTURES", "OFF".into()),
            ("CMAKE_TRY_COMPILE_TARGET_TYPE", "STATIC_LIBRARY".into()),
            // CMake 3.25 forgets it in a trial of CUDA alone.
            ("CMAKE_TRY_COMPILE_PLATFORM_VARIABLES", "CMAKE_RANLIB".into()),
            ("CMAKE_COLOR_MAKEFILE", "OFF".into()),
        ];
        if resolved.target.is_cross() {
            definitions.push(("CMAKE_SYSTEM_NAME", "Linux".into()));
            definitions.push(("CMAKE_SYSTEM_PROCESSOR", resolved.target.cpu.clone()));
        }
        let mut command = self.command(&builders.cmake)?;
        command.arg("-S").arg(tree.source_dir()).arg("-B").arg(tree.build_dir());
        command.args(["-G", if builders.generator.is_ninja { "Ninja" } else { "Unix Makefiles" }]);
        command.args(definitions.iter().map(|(name, value)| format!("-D{name}={value}")));
        log.run("configuring NCCL", command, |_| {})
    }

    /// Makes CMake look at the compilers again. The objects stay.
    fn forget_configuration(&self) -> Result<()> {
        let build_dir = self.tree.build_dir();
        let versions = files::children(&build_dir.join("CMakeFiles")).into_iter();
        let versions = versions.filter(|path| files::name_of(path).starts_with(|c: char| c.is_ascii_digit()));
        let state = ["CMakeCache.txt", "build.ninja", "Makefile"].map(|name| build_dir.join(name));
        versions.chain(state).try_for_each(|path| files::remove(&path))
    }

    /// CMake has Ninja forget the headers of every object outside this plan, and Ninja compiles an object
    /// with no such record again. The records go back, so that a later plan can reuse those objects.
    fn keeping_dependencies(&self, configure: impl FnOnce() -> Result<()>) -> Result<()> {
        let path = self.tree.build_dir().join(".ninja_deps");
        let records = fs::read(&path).ok();
        let configured = configure();
        let restored = records.map_or(Ok(()), |records| files::write_if_changed(&path, &records));
        configured.and(restored)
    }

    /// Configures, and makes the headers.
    pub fn configure(&self, log: &mut Log) -> Result<()> {
        // CMake's state is trusted only if the run that wrote it finished, and only while it works.
        let finished = self.tree.build_dir().join("nccl-src-configured");
        let is_trusted = finished.exists();
        files::remove(&finished)?;
        self.keeping_dependencies(|| {
            if is_trusted && self.configure_once(log).is_ok() {
                return Ok(());
            }
            self.forget_configuration()?;
            self.configure_once(log)
        })?;
        let mut command = self.command(&self.builders.generator.program)?;
        command.arg("nccl_header");
        log.run("making NCCL's headers", command, |_| {})?;
        work_tree::seal(&self.tree.build_dir().join("include/nccl.h"))?;
        files::write_atomically(&finished, b"", false)
    }

    pub fn build(&self, log: &mut Log) -> Result<()> {
        let (context, generator) = (self.config.context, &self.builders.generator);
        let pending = if generator.is_ninja {
            process::capture(
                self.command(&generator.program)?.env("NINJA_STATUS", "[] ").args(["-n", "nccl_src"]),
            )?
            .1
        } else {
            String::new()
        };
        let costs =
            fs::read_to_string(self.tree.build_dir().join("nccl-src/units/costs.tsv")).unwrap_or_default();
        let mut progress = Progress::new(&pending, &costs, self.resolved.recipe.gencode.len());

        let jobs = jobs::within_memory(context, self.config.jobs());
        let mut command = self.command(&generator.program)?;
        command.env("NINJA_STATUS", "[%f/%t] ").arg(format!("-j{jobs}")).arg("nccl_src");
        command.envs(jobs::jobserver_path(context).map(|path| ("NCCL_SRC_JOB_SERVER", path)));
        let plural = if jobs == 1 { "" } else { "s" };
        context.emit(Event::Phase("Compiling", &format!("NCCL with {jobs} job{plural}")));
        log.run("compiling NCCL", command, |line| {
            if let Some(done) = progress.after(line) {
                context.emit(Event::Progress(done));
            }
        })?;
        let usage = fs::read_to_string(self.tree.run_dir.join("jobs.tsv")).unwrap_or_default();
        log.line(&format!("CPU seconds, peak MiB and name of each job:\n{usage}"))
    }
}
