//! What a build under way works with: its work tree, its tools and its log.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use super::{
    commands::Commands,
    flags,
    preflight::Trial,
    resolved::Resolved,
    run::{Objects, Runner, log::Log, processes::Processes, slots},
    step::is_source,
    work_tree::{Purpose, WorkTree},
};
use crate::{
    assets,
    error::{ErrorKind, Result},
    files,
    settings::Context,
    source::{filter, tree::Tree},
    store::cache::Cache,
    tools::{
        builders,
        paths::{self, ToolkitPaths},
    },
};

pub(crate) struct Setup<'a> {
    pub context: &'a Context,
    pub resolved: &'a Resolved,
    pub processes: Processes<'a>,
    pub tree: WorkTree,
    pub toolkit: ToolkitPaths,
    pub python: PathBuf,
    pub commands: Commands,
    /// How many compilers may run at once.
    pub jobs: usize,
    pub log: Log,
    started: SystemTime,
}

/// The files that an `#include` could find. One that comes or goes shows in no list of files read.
fn includable(files: &Tree) -> Vec<&String> {
    let mut named = BTreeSet::new();
    for bytes in files.0.iter().filter(|(name, _)| !name.starts_with("build/")).map(|(_, bytes)| bytes) {
        for start in memchr::memmem::find_iter(bytes, "__has_include")
            .chain(memchr::memmem::find_iter(bytes, "#include"))
        {
            let name = bytes[start..].split(|byte| b"\"<>\n".contains(byte)).nth(1).unwrap_or_default();
            named.extend(name.rsplit(|&byte| byte == b'/').next().filter(|name| !name.ends_with(b".h")));
        }
    }
    let is_includable = |path: &&String| {
        let (name, in_source) = (files::name_of(Path::new(path)), path.strip_prefix("source/"));
        let is_build_file =
            [".txt", ".cmake", ".mk", ".py", "Makefile"].iter().any(|end| name.ends_with(end));
        let is_header = [".h", ".hpp", ".cuh"].iter().any(|end| name.ends_with(end));
        named.contains(name.as_bytes())
            || in_source.map_or(is_header, |path| {
                is_header && !filter::is_noise(path)
                    || !filter::is_left_out(path) && !is_build_file && !is_source(&name)
            })
    };
    files.0.keys().filter(is_includable).collect()
}

impl<'a> Setup<'a> {
    pub fn start(
        context: &'a Context,
        cache: &Cache,
        resolved: &'a Resolved,
        purpose: Purpose,
    ) -> Result<Self> {
        let recipe = &resolved.recipe;
        let python = builders::find_python(context)?;
        let tree = WorkTree::open(context, cache, resolved, purpose)?;
        let toolkit = ToolkitPaths::new(&resolved.toolkit, &tree.root)?;
        let log = Log::create(&tree.root.join("logs").join(format!("{}.log", &recipe.key()[..12])))?;
        log.line(&serde_json::to_string_pretty(recipe).expect("a recipe is plain data"))?;
        log.line(&format!(
            "nvcc: {}\nC++ compiler: {}",
            resolved.toolkit.nvcc.display(),
            resolved.cxx.path.display()
        ))?;
        files::remove(&tree.cuda_dir())?;
        resolved.toolkit.parts().lay_out_in(&tree.cuda_dir())?;
        for (name, text) in assets::below("").filter(|(name, _)| !name.starts_with("prefix/")) {
            files::write_if_changed(&tree.glue_dir().join(name), text.as_bytes())?;
        }

        let mut processes = Processes::new(context, &tree.run_dir, &tree.lock)?;
        processes.uses_own_temporary_dir = resolved.compiler_caches.cxx.is_none();
        processes.cuda_tools = vec![toolkit.root.join("bin"), tree.cuda_dir().join("bin")];
        let has_debug_info = flags::has_debug_info(recipe);
        let commands = Commands {
            root: tree.root.clone(),
            nvcc: toolkit.nvcc.clone(),
            cxx: resolved.cxx.path.clone(),
            clang: resolved.llvm.as_ref().map(|llvm| llvm.clang.clone()).unwrap_or_default(),
            flags: recipe.flags.clone(),
            is_stock: recipe.stock,
            is_gcc: flags::is_gcc(recipe),
            has_debug_info,
            debug_source: resolved.source.folder.clone(),
            debug_source_dir: recipe.debug_source_dir(),
            needs_cxx14: resolved.cxx.libstdcxx_release >= 14,
            needs_anchor: !resolved.toolkit.has_modern_flags(),
        };
        let (python, jobs) = (tree.plain(&python, "python3")?, slots::within_memory(context));
        Ok(Self {
            context,
            resolved,
            processes,
            tree,
            toolkit,
            python,
            commands,
            jobs,
            log,
            started: SystemTime::now(),
        })
    }

    /// Runs a part of the trial, unless it has passed with these tools and flags.
    pub fn try_once(&self, name: &str, part: fn(&Trial<'_>, &Context, &Path) -> Result<()>) -> Result<()> {
        let recipe = &self.resolved.recipe;
        let trial = Trial {
            nvcc: &self.toolkit.nvcc,
            cxx: &self.resolved.cxx.path,
            flags: &recipe.flags,
            options: &recipe.options,
        };
        let tools = [&recipe.host_compiler, &recipe.cuda_components_sha256];
        let passed = self.tree.checked((name, &trial, tools, &recipe.environment));
        if !passed.exists() {
            part(&trial, self.context, &self.tree.run_dir).map_err(|error| error.of_kind(ErrorKind::Tool))?;
            files::write_atomically(&passed, b"", false)?;
        }
        Ok(())
    }

    /// `files` are those of the work tree before any pass.
    pub(super) fn runner(&self, files: &Tree) -> Result<Runner<'_>> {
        let Resolved { recipe, compiler_caches: caches, .. } = self.resolved;
        let (tools, headers) = (
            [&recipe.host_compiler, &recipe.cuda_version, &recipe.cuda_components_sha256],
            includable(files),
        );
        let salt = |for_host: bool| {
            let environment =
                recipe.environment.iter().filter(|(name, _)| for_host || !name.starts_with(flags::HOST_ONLY));
            files::sha256(format!("{:?}", (tools, environment.collect::<Vec<_>>(), &headers)).as_bytes())
        };
        let visible = &self.context.settings.tools.environment.visible;
        let searched = Objects::searched_by(|name| visible.get(std::ffi::OsStr::new(name))?.to_str());
        let users = self.context.settings.flags.cxx.iter().chain(self.context.settings.flags.nvcc());
        let searched =
            searched.chain(users.filter_map(|flag| flag.strip_prefix("-I"))).map(str::to_owned).collect();
        let sccache_units =
            caches.nvcc_goes_through_sccache().then(|| paths::private_temporary_dir(self.context));
        Ok(Runner {
            commands: &self.commands,
            processes: &self.processes,
            log: &self.log,
            objects: Objects::new(&self.tree.root, [true, false].map(salt), searched, self.started),
            caches,
            sccache_units: sccache_units.transpose()?.map(|folder| folder.join("units")),
        })
    }

    /// Not the command's Debug form, which would put the environment's secrets in the log.
    pub fn words_of(&self, command: &Command) -> Vec<String> {
        [command.get_program()]
            .into_iter()
            .chain(command.get_args())
            .map(|word| word.display().to_string())
            .collect()
    }
}
