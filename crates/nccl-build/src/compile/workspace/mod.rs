//! Where a build happens: its work tree, and the tools that run in it.

pub(crate) mod commands;
mod edits;
mod tree;

use std::{process::Command, time::SystemTime};

pub(crate) use commands::Commands;
pub(crate) use tree::{Purpose, WorkTree};

use super::diagnose;
use super::request::{Request, Tools};
use super::run::{Log, Objects, Processes, Runner, Sccache, slots};
use crate::model::{HOST_ONLY, Recipe};
use crate::source::{Tree, includes};
use crate::{assets, context::Context, files, hash, prelude::*, store::Cache};
use crate::{store::cache::private_temporary_dir, tools::builders};

/// All that is fixed before a build starts.
pub(crate) struct BuildContext<'a> {
    pub context: &'a Context,
    /// One that can be written to.
    pub cache: &'a Cache,
    pub request: Request,
    /// Of the commands that the build files give now, and of the files that they write. A build file can read
    /// anything, so nothing less shows that an earlier build still holds. `None` if they cannot be listed.
    pub commands_sha256: Option<String>,
}

pub(crate) struct Workspace<'a> {
    pub context: &'a Context,
    pub request: &'a Request,
    pub recipe: &'a Recipe,
    /// With the user's patches, and none of our changes.
    pub source: &'a Tree,
    pub commands_sha256: Option<&'a str>,
    pub processes: Processes<'a>,
    pub tree: WorkTree,
    pub commands: Commands<'a>,
    pub python: PathBuf,
    /// A plan does not ask it, since that starts its daemon.
    pub sccache: Option<Sccache>,
    /// How many steps may be under way at once, those in a cluster among them.
    pub jobs: usize,
    started: SystemTime,
}

impl<'a> Workspace<'a> {
    pub fn open(build: &'a BuildContext<'_>, purpose: Purpose) -> Result<Self> {
        let BuildContext { context, cache, request, commands_sha256 } = build;
        let Request { recipe, tools: tools @ Tools { toolkit, cxx, launchers, .. }, .. } = request;
        let (source, python) = (request.source.tree(context)?, builders::find_python(context)?);
        let tree = WorkTree::open(context, cache, request, purpose)?;
        let log = Log::create(&tree.root.join("logs").join(format!("{}.log", &recipe.key()[..12])))?;
        log.line(&serde_json::to_string_pretty(recipe).expect("a recipe is plain data"))?;
        log.line(&format!("nvcc: {}\nC++ compiler: {}", toolkit.nvcc.display(), cxx.path.display()))?;

        files::remove(&tree.cuda_dir).and_then(|()| toolkit.parts().lay_out_in(&tree.cuda_dir))?;
        for (name, text) in assets::below("").filter(|(name, _)| !name.starts_with("prefix/")) {
            files::write_if_changed(&tree.builtin_dir.join(name), text)?;
        }
        // nvcc finds its parts from its own path, so that leads through the toolkit's folder.
        let cuda = tree.plain(&toolkit.root, "cuda")?;
        let in_toolkit = toolkit.nvcc.strip_prefix(&toolkit.root).unwrap_or(&toolkit.nvcc);
        let (nvcc, fork) = (tree.plain(&cuda.join(in_toolkit), "nvcc")?, request.source.folder.as_deref());
        let mut processes = Processes::new(context, log, &tree.run_dir, &tree.lock)?;
        processes.uses_own_temporary_dir = launchers.cxx.is_none();
        processes.cuda_tools = vec![cuda.join("bin"), tree.cuda_dir.join("bin")];
        let is_asked = launchers.is_sccache && [Purpose::Build, Purpose::Trial].contains(&purpose);
        let sccache = launchers.cxx.as_deref().filter(|_| is_asked);
        let sccache = sccache.map(|program| Sccache::connect(&processes, program)).transpose()?;
        let cores = sccache.iter().flat_map(|sccache| sccache.cluster).map(|cluster| cluster.cores).sum();
        Ok(Self {
            context,
            request,
            recipe,
            source,
            commands_sha256: commands_sha256.as_deref(),
            jobs: slots::with_cluster(cores, context.settings.most_jobs).max(processes.jobs),
            python: tree.plain(&python, "python3")?,
            processes,
            commands: Commands { root: tree.root.clone(), nvcc, recipe, tools, fork },
            tree,
            sccache,
            started: SystemTime::now(),
        })
    }

    /// `files` are those of the work tree before any pass.
    pub fn runner(&self, files: &Tree) -> Result<Runner<'_>> {
        let (Self { recipe, commands, processes, .. }, settings) = (self, &self.context.settings);
        let tools = [&recipe.host_compiler, &recipe.cuda_version, &recipe.cuda_components_sha256];
        // A header that comes or goes shows in no list of the files that were read.
        let (headers, launchers) = (includes::includable(files), &self.request.tools.launchers);
        let salt = |for_host: bool| {
            let seen = recipe.environment.iter().filter(|(name, _)| for_host || !name.starts_with(HOST_ONLY));
            hash::of_debug((tools, Vec::from_iter(seen), &headers))
        };
        let flags = settings.flags.user_cxx.iter().chain(settings.flags.user_nvcc());
        let users = flags.filter_map(|flag| flag.strip_prefix("-I"));
        let searched = Objects::searched_by(|name| settings.tools.environment.get(name)).chain(users);
        let searched = searched.map(str::to_owned).collect();
        let folder = launchers.nvcc_goes_through_sccache().then(|| private_temporary_dir(self.context));
        Ok(Runner {
            root: &self.tree.root,
            command_of: Box::new(|step| commands.of(step)),
            edit: edits::output_of,
            processes,
            objects: Objects::new(&self.tree.root, [true, false].map(salt), searched, self.started),
            keeps_objects: true,
            launchers,
            sccache_units: folder.transpose()?.map(|folder| folder.join("units")),
            cluster: self.sccache.as_ref().filter(|sccache| sccache.cluster.is_some()),
        })
    }

    /// Runs a program that starts compilers by itself. g++ lists the headers that it reads in `build/read.d`.
    pub fn run_unseen(&self, mut command: Command, doing: &str) -> Result<()> {
        command.env("SUNPRO_DEPENDENCIES", self.tree.build_dir.join("read.d"));
        let ended = self.processes.run_logged(command, doing)?;
        let printed = ended.printed.replace(&format!("{}/", self.tree.source_dir.display()), "");
        let failed = || diagnose::of_compiler(doing, &printed, &self.processes.log.path);
        ended.succeeded.then_some(()).ok_or_else(failed)
    }
}
