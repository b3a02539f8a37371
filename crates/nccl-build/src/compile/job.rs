//! One compilation under way: what both build systems are handed, and how they run their tools.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    diagnose::{self, Failure},
    flags, guard, jobs,
    launcher::Launcher,
    log::{Log, Outcome},
    preflight::{self, Trial},
    progress::Progress,
    resolved::Resolved,
    work_tree::WorkTree,
};
use crate::{
    assets,
    error::{IoResultExt, Result},
    event::Event,
    files,
    model::recipe::BuildSystem,
    settings::Context,
    source::{filter, tree::Tree},
    store::cache::Cache,
    tools::{
        builders,
        paths::{self, ToolkitPaths},
        process,
    },
};

pub(super) struct Job<'a> {
    pub context: &'a Context,
    pub resolved: &'a Resolved,
    pub tree: WorkTree,
    /// With our patches and hooks.
    pub source: Tree,
    pub toolkit: ToolkitPaths,
    pub python: PathBuf,
    pub launcher: Launcher,
    pub jobs: usize,
    pub log: Log,
}

/// The source with the guard in it.
fn guarded_source(context: &Context, resolved: &Resolved) -> Result<Tree, Failure> {
    let route = &resolved.route;
    let mut source = route.patched(context, &resolved.source)?;
    if route.unguarded.is_none() {
        let entry_file = guard::add_hooks(&mut source, route.build_system).map_err(Failure::ours)?;
        if route.build_system == BuildSystem::Make {
            guard::add_files_beside(
                &mut source,
                &entry_file,
                &guard::held_header(&resolved.kernels, &resolved.archs),
            );
        }
    }
    if route.build_system == BuildSystem::Make {
        guard::disarm_tuning_hooks(&mut source);
        // These weak stand-ins for CUDA's functions can win over the static runtime, which always matches here.
        for name in source.sources_with("cudaErrorStubLibrary") {
            if source.text(&name).contains("weak") && !source.text(&name).contains("#include") {
                source.set(&name, "");
            }
        }
    }
    Ok(source)
}

impl<'a> Job<'a> {
    pub fn start(context: &'a Context, cache: &Cache, resolved: &'a Resolved) -> Result<Self, Failure> {
        let recipe = &resolved.recipe;
        let python = builders::find_python(context)?;
        let source = guarded_source(context, resolved)?;
        let tree = WorkTree::open(context, cache, resolved)?;
        preflight::disk_space(&tree.root, &resolved.kernels, recipe.gencode.len())?;
        let toolkit = ToolkitPaths::new(&resolved.toolkit, &tree.root)?;

        let mut log = Log::create(&tree.root.join("logs").join(format!("{}.log", &recipe.key()[..12])))?;
        log.line(&serde_json::to_string_pretty(recipe).expect("a recipe is plain data"))?;
        log.line(&format!(
            "nvcc: {}\nC++ compiler: {}",
            resolved.toolkit.nvcc.display(),
            resolved.cxx.path.display()
        ))?;
        source.write_to(&tree.source_dir())?;
        toolkit.lay_out_in(&tree.cuda_dir())?;
        for (name, text) in assets::below("").filter(|(name, _)| !name.starts_with("prefix/")) {
            files::write_atomically(&tree.glue_dir().join(name), text.as_bytes(), false)?;
        }
        let (python, launcher) = (tree.plain(&python, "python3")?, Launcher::new(&tree.run_dir)?);
        let jobs = jobs::within_memory(context);
        let mut job = Self { context, resolved, tree, source, toolkit, python, launcher, jobs, log };
        job.set_up_launcher()?;
        job.try_once("link", |trial, context, scratch| trial.link_host_code(context, scratch))?;
        context.report.phase("Configuring", recipe.summary());
        context.report.emit(Event::Log(job.log.path()));
        Ok(job)
    }

    /// Runs a part of the trial, unless it has passed with these tools and flags.
    fn try_once(&self, name: &str, part: fn(&Trial<'_>, &Context, &Path) -> Result<()>) -> Result<()> {
        let recipe = &self.resolved.recipe;
        let trial = Trial { nvcc: &self.toolkit.nvcc, cxx: &self.resolved.cxx.path, flags: &recipe.flags };
        let tools = [&recipe.host_compiler, &recipe.cuda_components_sha256];
        let passed = self.tree.checked((name, &trial, tools, &recipe.environment));
        if !passed.exists() {
            part(&trial, self.context, &self.tree.run_dir)?;
            files::write_atomically(&passed, b"", false)?;
        }
        Ok(())
    }

    pub fn try_nvcc(&self) -> Result<()> {
        self.try_once("nvcc", |trial, context, scratch| trial.compile_kernel(context, scratch))
    }

    /// All that can change an object, beside its command and the files that it read.
    fn salt(&self, for_host: bool) -> String {
        let recipe = &self.resolved.recipe;
        let environment =
            recipe.environment.iter().filter(|(name, _)| for_host || !name.starts_with(flags::HOST_ONLY));
        // A header that comes or goes can change what an #include finds, and no list of files read shows that.
        let may_be_header = |name: &&String| {
            let never_included = [".cc", ".cpp", ".cu", ".c", ".txt", ".cmake", ".mk", ".py", "Makefile"];
            !filter::is_left_out(name) && !never_included.iter().any(|end| name.ends_with(end))
        };
        let headers: Vec<_> = self.source.0.keys().filter(may_be_header).collect();
        let tools = [&recipe.host_compiler, &recipe.cuda_version, &recipe.cuda_components_sha256];
        let precompiles = for_host && recipe.flags.precompiled_header;
        files::sha256(
            format!("{:?}", (tools, environment.collect::<Vec<_>>(), headers, precompiles)).as_bytes(),
        )
    }

    fn set_up_launcher(&mut self) -> Result<()> {
        let Resolved { recipe, compiler_caches, .. } = self.resolved;
        let (flags, salts) = (&recipe.flags, [self.salt(true), self.salt(false)]);
        let has_debug_info = flags::has_debug_info(recipe);
        let (launcher, tree) = (&mut self.launcher, &self.tree);
        launcher.set("tree", [&tree.root]);
        launcher.set("nvcc", [&self.toolkit.nvcc]);
        launcher.set("cxx", [&self.resolved.cxx.path]);
        launcher.set("gcc", flags::is_gcc(recipe).then_some("1"));
        launcher.set("precompiled_header", flags.precompiled_header.then_some("1"));
        launcher.set("jobs", [self.jobs.to_string()]);
        launcher.set("cuda_tools", [self.toolkit.root.join("bin"), tree.cuda_dir().join("bin")]);
        launcher.set("cxx_salt", [&salts[0]]);
        launcher.set("nvcc_salt", [&salts[1]]);
        launcher.set("cxx_flags", &flags.cxx);
        launcher.set("nvcc_flags", &flags.nvcc);
        launcher.set("link_flags", &flags.link);
        let cuda_include = format!("-I{}", tree.cuda_dir().join("include").display());
        launcher.set("dlink_flags", flags.device_link.iter().chain([&cuda_include]));
        launcher.set("user_cxx", &flags.user_cxx);
        launcher.set("user_link", &flags.user_link);
        launcher.set("user_nvcc_prepend", &flags.user_nvcc_prepend);
        launcher.set("user_nvcc_append", &flags.user_nvcc_append);
        launcher.set(
            "fp8_multimem_gencode",
            recipe.fp8_multimem_gencode.iter().filter(|_| recipe.build_system == BuildSystem::Make),
        );
        launcher.set("debug", has_debug_info.then_some("1"));
        launcher.set("debug_source", self.resolved.source.folder.iter().filter(|_| has_debug_info));
        launcher.set(
            "anchor",
            (!self.resolved.toolkit.has_modern_flags()).then(|| tree.glue_dir().join("compilers/anchor.h")),
        );
        launcher.set("cxx_cache", &compiler_caches.cxx);
        launcher.set("nvcc_cache", &compiler_caches.nvcc);
        launcher.set("jobserver", jobs::jobserver_path(self.context));
        if compiler_caches.nvcc_goes_through_sccache() {
            launcher.set("sccache_units", [paths::private_temporary_dir(self.context)?.join("units")]);
        }
        launcher.save()
    }

    /// A command for a build tool, which holds the tree's lock for as long as it runs.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let tree = &self.tree;
        let mut command = process::command(self.context, program);
        command.stdin(tree.lock.try_clone().cannot("share the lock of", &tree.root)?);
        command.current_dir(tree.build_dir()).env("NCCL_SRC_JOB", &tree.run_dir);
        // NCCL would write the branch and commit of any repository around the cache into the library.
        command.env("GIT_DIR", "/dev/null");
        // nvcc can fill a small /tmp. A compiler cache's server, though, outlives our folder.
        if self.resolved.compiler_caches.cxx.is_none() {
            command.env("TMPDIR", &tree.run_dir);
        }
        Ok(command)
    }

    /// Writes a program that runs `compiler` through the launcher.
    pub fn shim(&self, name: &str, compiler: &Path) -> Result<OsString> {
        let launch = self.tree.glue_dir().join("python/launch.py");
        let text = format!(
            "#!/bin/sh\nexec {} -E -S {} {} \"$@\"\n",
            self.python.display(),
            launch.display(),
            compiler.display()
        );
        let path = self.tree.glue_dir().join("shims").join(name);
        files::write_atomically(&path, text.as_bytes(), true).map(|()| path.into())
    }

    /// Runs a build tool, and reports how far it is.
    pub fn compile(&mut self, what: &str, command: Command, mut progress: Progress) -> Result<Outcome> {
        let report = &self.context.report;
        report.phase(
            "Compiling",
            format!("{what} with {} job{}", self.jobs, if self.jobs == 1 { "" } else { "s" }),
        );
        self.log.run(command, |line| {
            progress.after(line).into_iter().for_each(|done| report.emit(Event::Progress(done)))
        })
    }

    pub fn check(&self, doing: &str, outcome: &Outcome) -> Result<(), Failure> {
        let compiler = self.launcher.failure();
        if outcome.status.success() && compiler.is_none() {
            return Ok(());
        }
        let fork = self.resolved.source.folder.as_deref().unwrap_or(Path::new(""));
        let said = compiler
            .map(|(folder, said)| diagnose::with_users_paths(&said, &folder, &self.tree.source_dir(), fork));
        Err(diagnose::failure(doing, said.as_deref(), outcome, self.log.path()))
    }

    pub fn run(&mut self, doing: &str, command: Command) -> Result<(), Failure> {
        let outcome = self.log.run(command, |_| {})?;
        self.check(doing, &outcome)
    }

    pub fn log_usage(&mut self) -> Result<()> {
        self.log.line(&format!("CPU seconds, peak MiB and name of each job:\n{}", self.launcher.usage()))
    }
}
