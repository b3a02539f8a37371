//! One try at a build: the source with our changes, its steps, and what the passes made of them.
//! When something of ours fails, the next try does without it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    amend::{Amended, Level},
    describe::{self, Description, Undescribed},
    guard::{self, Held},
    makefile, marks,
    passes::{self, Ask, Request},
    run::{Failure, Runner, diagnose, schedule},
    setup::Setup,
    step::{Graph, Kind, Step, Tool},
};
use crate::{
    error::{Error, Result},
    event::Reporter,
    model::{
        account::{Account, Pass},
        kernels::{Family, Kernels},
        recipe::{BuildSystem, Recipe},
        release::TestedRelease,
    },
    source::tree::Tree,
};

/// With more edits than this, a fork is not someone's work in progress.
const MOST_EDITS_ALONE: usize = 24;

pub(crate) enum Stop {
    Failed(Error),
    /// The Makefile may do what the CMake port cannot. It says why.
    NeedsMake(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What has failed so far.
#[derive(Default)]
pub(super) struct Setbacks {
    pub level: Level,
    pub passes: BTreeMap<Pass, String>,
    /// Sources whose unit failed.
    pub alone: BTreeSet<String>,
    /// The Makefile's own filter takes the place of the pass `select`.
    filters: bool,
}

pub(super) enum Work {
    Steps { description: Description, described: Graph, improved: Graph },
    PlainMake,
}

pub(super) struct Attempt {
    pub amended: Amended,
    pub work: Work,
    pub only_funcs: String,
    /// With what the library will hold.
    pub recipe: Recipe,
    pub account: Account,
    pub warnings: Vec<String>,
}

pub(crate) fn unguarded_warning(why: &str) -> String {
    format!("every kernel is built, since no selection can be made safe in this source: {why}")
}

/// The few sources that differ from a release that we know. Each further edit then recompiles only itself.
fn edited_sources(users: &Tree, version: &str) -> BTreeSet<String> {
    let known = TestedRelease::of(version).map(|tested| tested.known_files()).unwrap_or_default();
    let is_edited = |(name, bytes): &(&String, &std::rc::Rc<[u8]>)| {
        name.starts_with("src/")
            && [".cc", ".cpp"].iter().any(|end| name.ends_with(end))
            && known.get(name.as_str()).is_none_or(|digest| *digest != TestedRelease::digest(bytes))
    };
    let edited: BTreeSet<_> =
        users.0.iter().filter(is_edited).map(|(name, _)| format!("source/{name}")).collect();
    if known.is_empty() || edited.len() > MOST_EDITS_ALONE { BTreeSet::new() } else { edited }
}

/// What the user's flags and tools rule out.
fn barred_by_settings(setup: &Setup<'_>) -> impl Iterator<Item = (Pass, String)> {
    let (caches, flags) = (&setup.resolved.compiler_caches, &setup.context.settings.flags);
    let reasons = [
        (Pass::Cubins, caches.nvcc.as_ref().map(|_| "not every compiler cache takes a cubin".to_owned())),
        (
            Pass::Cubins,
            flags
                .nvcc()
                .find(|flag| passes::cubins::changes_images(flag))
                .map(|flag| format!("your flags pass {flag} to nvcc")),
        ),
        (
            Pass::Precompile,
            caches.cxx.as_ref().map(|_| "a compiler cache keeps nothing that was compiled with one".into()),
        ),
        (Pass::Precompile, (!super::flags::is_gcc(&setup.resolved.recipe)).then(|| "it is for g++".into())),
        (
            Pass::Precompile,
            flags
                .cxx
                .iter()
                .any(|flag| flag.starts_with("-include") || flag.starts_with("-imacros"))
                .then(|| "your flags force a header, which must come first".into()),
        ),
        (
            Pass::MergeHosts,
            flags
                .cxx
                .iter()
                .any(|flag| flag.starts_with("-include"))
                .then(|| "your flags force a header, of which each source gets its own copy".into()),
        ),
    ];
    reasons.into_iter().filter_map(|(pass, why)| Some((pass, why?)))
}

/// Without the static library, unless it is wanted or a program is linked with it.
fn without_unwanted(mut graph: Graph, recipe: &Recipe) -> Graph {
    const STATIC: &str = "build/lib/libnccl_static.a";
    let is_needed = graph
        .steps
        .iter()
        .any(|step| step.inputs().chain(step.after.iter().map(String::as_str)).any(|name| name == STATIC));
    graph.steps.retain(|step| step.output != STATIC || recipe.static_library || is_needed);
    graph
}

impl Attempt {
    pub fn new(setup: &Setup<'_>, setbacks: &mut Setbacks, ask: Ask<'_>) -> Result<Self, Stop> {
        let (context, resolved) = (setup.context, setup.resolved);
        let (asked, users) = (&resolved.kernels, resolved.source.tree(context)?);
        let is_cmake = resolved.recipe.build_system == BuildSystem::CMake;
        let may_leave_cmake = is_cmake && context.settings.build_system.is_none();
        let mut amended = Amended::new(users, &resolved.recipe, &setbacks.level);
        // The Makefile's filter can only leave reductions out.
        let mut held = if amended.hooked.is_ok() && !is_cmake {
            asked.as_make_builds_it(users.text("src/nccl.h.in").contains("ncclAlltoAll"))
        } else {
            Kernels::all()
        };
        guard::set_held(&mut amended.tree, &Held::whole(&held, &resolved.archs).definitions());
        let mut only_funcs = makefile::only_funcs(&held);

        let described = match resolved.recipe.stock {
            true => Err(Undescribed::Unfit("--stock was given".into())),
            false => {
                describe::describe(setup, &amended.tree, if setbacks.filters { &only_funcs } else { "" })
            }
        };
        let (mut warnings, mut account) = (amended.missing.clone(), Account::default());
        let work = match described {
            Err(Undescribed::Broken(error)) if may_leave_cmake && !resolved.source.is_pristine => {
                let why = error.problem().lines().nth(1).unwrap_or_default().trim();
                return Err(Stop::NeedsMake(format!("the CMake port failed: {why}")));
            }
            Err(Undescribed::Broken(error) | Undescribed::Other(error)) => return Err(error.into()),
            Err(Undescribed::Unfit(why)) => {
                warnings.extend(
                    (!resolved.recipe.stock).then(|| format!("building with plain make, since {why}")),
                );
                account = Account::without_passes(&format!("plain make builds this, since {why}"));
                Work::PlainMake
            }
            Ok(description) => {
                let described = without_unwanted(description.graph(&amended.tree), &resolved.recipe);
                let is_compiled = |name: &String| {
                    described.steps.iter().any(|step| step.source() == Some(&format!("source/{name}")))
                };
                let unused = amended.hooked.iter().flatten().find(|files| !files.iter().any(is_compiled));
                let mut barred: BTreeMap<_, _> = barred_by_settings(setup)
                    .chain(amended.barred.clone())
                    .chain(setbacks.passes.clone())
                    .collect();
                if let Some(why) = unused.map(|files| format!("{} is not compiled", files[0])) {
                    if !asked.has_every_call() {
                        setbacks.level = Level::Unguarded(why);
                        return Self::new(setup, setbacks, ask);
                    }
                    barred.insert(Pass::Select, why);
                }
                let alone = &edited_sources(users, &resolved.recipe.version) | &setbacks.alone;
                let request = Request {
                    kernels: asked,
                    archs: &resolved.archs,
                    cuda: resolved.toolkit.release(),
                    barred,
                    alone,
                };
                let improved = passes::improve(described.clone(), &request, ask);
                account.passes = improved.records;
                match improved.selected {
                    Some((kernels, selected)) => {
                        (held, only_funcs, account.function_counts) =
                            (kernels, String::new(), Some(selected.function_counts));
                        let unknown = selected.unknown_calls.into_iter().collect::<Vec<_>>();
                        warnings.extend((!unknown.is_empty() && !asked.has_every_call()).then(|| {
                            format!(
                                "no selection can name these calls of this source, so they are built: {}",
                                unknown.join(" ")
                            )
                        }));
                    }
                    None if may_leave_cmake && amended.hooked.is_ok() && !asked.has_every_call() => {
                        return Err(Stop::NeedsMake(format!(
                            "the pass select declined: {}",
                            account.passes[0].reason
                        )));
                    }
                    None if !only_funcs.is_empty() && !setbacks.filters => {
                        setbacks.filters = true;
                        return Self::new(setup, setbacks, ask);
                    }
                    None => {}
                }
                Work::Steps { description, described, improved: improved.graph }
            }
        };

        let mut recipe = resolved.recipe.clone();
        match &amended.hooked {
            Err(why) if !recipe.stock => warnings.push(unguarded_warning(why)),
            _ if held != *asked && !asked.has_every_call() => {
                warnings.push(format!("the library holds more than was asked for: {held}"))
            }
            _ => {}
        }
        (recipe.kernels, recipe.unguarded) = (held.to_string(), amended.hooked.is_err());
        (recipe.flags.cubins, recipe.flags.precompiled_header) =
            (account.has(Pass::Cubins), account.has(Pass::Precompile));
        if account.has(Pass::SelectSymmetric) {
            let archs = held
                .has(Family::Symmetric)
                .then(|| resolved.archs.fp8_multimem(resolved.toolkit.release()).0);
            recipe.fp8_multimem_gencode = archs.unwrap_or_default().gencode();
        }
        if let Work::Steps { described, .. } = &work {
            recipe.version_suffix =
                marks::version_suffix(&described.files.text("build/include/nccl.h"), &recipe);
        }
        recipe.patches.splice(..0, amended.applied.clone());
        account.fixes.clone_from(&amended.fixes);
        Ok(Self { amended, work, only_funcs, recipe, account, warnings })
    }

    /// The failure of a step that is as the build files gave it, unless they all succeed.
    fn try_originals(
        &self,
        setup: &Setup<'_>,
        runner: &Runner<'_>,
        failed: &Step,
    ) -> Result<Option<(Step, String)>> {
        let Work::Steps { description, described, .. } = &self.work else { return Ok(None) };
        description.lay_out(&setup.tree.root, described)?;
        let originals: Vec<_> =
            described.steps.iter().filter(|step| failed.stands_for.contains(&step.output)).cloned().collect();
        match schedule::run(runner, &originals, setup.jobs, &Reporter::silent()) {
            Ok(()) => Ok(None),
            Err(Failure::Step(step, said)) => Ok(Some((*step, said))),
            Err(Failure::Other(error)) => Err(error),
        }
    }

    /// Whether a step that failed compiles once our fixes and hooks are out of the source.
    fn compiles_without_ours(&self, setup: &Setup<'_>, failed: &Step) -> Result<bool> {
        let users = setup.resolved.source.tree(setup.context)?;
        let changed = users.0.iter().filter(|(name, bytes)| self.amended.tree.0.get(*name) != Some(bytes));
        let changed = Tree(changed.map(|(name, bytes)| (name.clone(), bytes.clone())).collect());
        if changed.0.is_empty() || failed.kind != Kind::Compile || self.amended.hooked.is_err() {
            return Ok(false);
        }
        changed.write_into(&setup.tree.source_dir())?;
        // A runner of its own, since it must not go by what the other has seen.
        Ok(setup.runner(&Tree::default())?.run(failed).is_ok())
    }

    /// Notes what to do without, or returns the error if the failure is not ours.
    pub fn learn_from(
        &self,
        setup: &Setup<'_>,
        runner: &Runner<'_>,
        mut failed: Step,
        mut said: String,
        setbacks: &mut Setbacks,
    ) -> Result<()> {
        let is_the_machines = |said: &str| diagnose::known_cause(said).is_some();
        if let Some(pass) = failed.made_by.filter(|_| !is_the_machines(&said)) {
            let Some(original) = self.try_originals(setup, runner, &failed)? else {
                let Work::Steps { described, .. } = &self.work else {
                    unreachable!("only steps have passes")
                };
                let members = described.steps.iter().filter(|step| failed.stands_for.contains(&step.output));
                match pass {
                    Pass::MergeHosts => {
                        setbacks.alone.extend(members.filter_map(|step| Some(step.source()?.to_owned())))
                    }
                    _ => {
                        _ = setbacks
                            .passes
                            .insert(pass, "a step that it made has failed; see the build's log".into())
                    }
                }
                return Ok(());
            };
            (failed, said) = original;
        }
        if failed.tool == Tool::Nvcc {
            // A broken nvcc fails here as soon as it would in a trial, which says more about why.
            setup.try_once("nvcc", |trial, context, scratch| trial.compile_kernel(context, scratch))?;
        }
        if !is_the_machines(&said) && self.compiles_without_ours(setup, &failed)? {
            let name = failed.source().unwrap_or_default().trim_start_matches("source/");
            let why = format!("{name} did not compile with all of our fixes");
            setbacks.level = match setbacks.level {
                Level::Everything => Level::NoOptionalFixes(why),
                Level::NoOptionalFixes(_) => Level::Essentials(why),
                _ => Level::Unguarded(format!("{name} did not compile with the guard")),
            };
            return Ok(());
        }
        let (root, fork) = (&setup.tree.root, setup.resolved.source.folder.clone().unwrap_or_default());
        let said =
            diagnose::with_users_paths(&said, &root.join(&failed.folder), &setup.tree.source_dir(), &fork);
        Err(diagnose::error("compiling NCCL", &said, diagnose::COMPILER_LINES, &setup.log.path))
    }
}
