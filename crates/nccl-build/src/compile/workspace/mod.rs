//! Where a build happens: its work tree, and the tools that run in it.

pub(crate) mod preflight;
mod tree;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use preflight::Trial;
pub(crate) use tree::{Purpose, WorkTree};

use super::{
    plan::{Resolved, flags},
    run::{
        commands::Commands,
        diagnose,
        log::Log,
        objects::{self, Objects},
        processes::Processes,
        runner::Runner,
        slots,
    },
    windows,
};
use crate::{
    assets,
    error::{ErrorKind, Result},
    files, hash,
    model::recipe::Recipe,
    settings::Context,
    source::tree::Tree,
    store::cache::Cache,
    tools::{builders, caches::CompilerCaches, paths},
};

pub(crate) struct Workspace<'a> {
    pub context: &'a Context,
    pub recipe: &'a Recipe,
    pub processes: Processes<'a>,
    pub tree: WorkTree,
    pub commands: Commands,
    pub python: PathBuf,
    /// How many compilers may run at once.
    pub jobs: usize,
    caches: &'a CompilerCaches,
    started: SystemTime,
}

impl<'a> Workspace<'a> {
    pub fn open(
        context: &'a Context,
        cache: &Cache,
        resolved: &'a Resolved,
        purpose: Purpose,
    ) -> Result<Self> {
        let Resolved { recipe, toolkit, cxx, compiler_caches: caches, .. } = resolved;
        let python = builders::find_python(context)?;
        let tree = WorkTree::open(context, cache, resolved, purpose)?;
        let log = Log::create(&tree.root.join("logs").join(format!("{}.log", &recipe.key()[..12])))?;
        log.line(&serde_json::to_string_pretty(recipe).expect("a recipe is plain data"))?;
        log.line(&format!("nvcc: {}\nC++ compiler: {}", toolkit.nvcc.display(), cxx.path.display()))?;
        files::remove(&tree.cuda_dir())?;
        toolkit.parts().lay_out_in(&tree.cuda_dir())?;
        resolved
            .windows
            .iter()
            .try_for_each(|tools| files::link(&tree.root.join(windows::RUNTIME), &tools.runtime))?;
        for (name, text) in assets::below("").filter(|(name, _)| !name.starts_with("prefix/")) {
            files::write_if_changed(&tree.glue_dir().join(name), text.as_bytes())?;
        }

        let (toolkit_root, nvcc) = paths::plain_toolkit(toolkit, &tree.root)?;
        let mut processes = Processes::new(context, log, &tree.run_dir, &tree.lock)?;
        processes.uses_own_temporary_dir = caches.cxx.is_none();
        processes.cuda_tools = vec![toolkit_root.join("bin"), tree.cuda_dir().join("bin")];
        let commands = Commands {
            root: tree.root.clone(),
            nvcc,
            cxx: cxx.path.clone(),
            mingw: resolved.windows.as_ref().map(|tools| tools.cxx.path.clone()),
            clang: resolved.llvm.as_ref().map(|llvm| llvm.clang.clone()).unwrap_or_default(),
            flags: recipe.flags.clone(),
            is_stock: recipe.stock,
            is_gcc: flags::is_gcc(recipe),
            has_debug_info: flags::has_debug_info(recipe),
            debug_source: resolved.source.folder.clone(),
            debug_source_dir: recipe.debug_source_dir(),
            needs_cxx14: cxx.libstdcxx_release >= 14,
            needs_anchor: !toolkit.has_modern_flags(),
        };
        let jobs = slots::within_memory(context.settings.jobs, &context.report);
        let (python, started) = (tree.plain(&python, "python3")?, SystemTime::now());
        Ok(Self { context, recipe, processes, tree, commands, python, jobs, caches, started })
    }

    pub fn try_nvcc(&self) -> Result<()> {
        self.try_once("nvcc", |trial, context, scratch| trial.compile_kernel(context, scratch))
    }

    /// Runs a part of the trial, unless it has passed with these tools and flags.
    pub fn try_once(&self, name: &str, part: fn(&Trial<'_>, &Context, &Path) -> Result<()>) -> Result<()> {
        let (Commands { nvcc, cxx, mingw, flags, .. }, recipe) = (&self.commands, self.recipe);
        let trial = Trial { nvcc, cxx, mingw: mingw.as_deref(), flags, options: &recipe.options };
        let given =
            (name, &trial, &recipe.host_compiler, &recipe.cuda_components_sha256, &recipe.environment);
        let passed = self.tree.root.join("checked").join(hash::of_debug(given));
        if !passed.exists() {
            part(&trial, self.context, &self.tree.run_dir).map_err(|error| error.of_kind(ErrorKind::Tool))?;
            files::write_atomically(&passed, b"", false)?;
        }
        Ok(())
    }

    /// `files` are those of the work tree before any pass.
    pub fn runner(&self, files: &Tree) -> Result<Runner<'_>> {
        let (Self { recipe, commands, processes, caches, .. }, settings) = (self, &self.context.settings);
        let tools = [&recipe.host_compiler, &recipe.cuda_version, &recipe.cuda_components_sha256];
        let headers = objects::includable(files);
        let salt = |for_host: bool| {
            let environment =
                recipe.environment.iter().filter(|(name, _)| for_host || !name.starts_with(flags::HOST_ONLY));
            hash::of_debug((tools, environment.collect::<Vec<_>>(), &headers))
        };
        let visible = &settings.tools.environment.visible;
        let searched = Objects::searched_by(|name| visible.get(std::ffi::OsStr::new(name))?.to_str());
        let users = settings.flags.cxx.iter().chain(settings.flags.nvcc());
        let searched = searched.chain(users.filter_map(|flag| flag.strip_prefix("-I"))).map(str::to_owned);
        let objects =
            Objects::new(&self.tree.root, [true, false].map(salt), searched.collect(), self.started);
        let folder = caches.nvcc_goes_through_sccache().then(|| paths::private_temporary_dir(self.context));
        let sccache_units = folder.transpose()?.map(|folder| folder.join("units"));
        Ok(Runner { commands, processes, objects, caches, sccache_units })
    }

    /// Runs a program that starts compilers by itself. g++ lists the headers that it reads in `build/read.d`.
    pub fn run_unseen(&self, mut command: Command, doing: &str) -> Result<()> {
        command.env("SUNPRO_DEPENDENCIES", self.tree.build_dir().join("read.d"));
        let ended = self.processes.run_logged(command, doing)?;
        let said = ended.said.replace(&format!("{}/", self.tree.source_dir().display()), "");
        let failed = || diagnose::of_compiler(doing, &said, &self.processes.log.path);
        ended.succeeded.then_some(()).ok_or_else(failed)
    }
}
