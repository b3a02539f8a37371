//! One try at a build: the source with our changes, its steps, and what the passes made of them.
//! When something of ours fails, the next try does without it.

use std::collections::BTreeMap;

use super::{
    amend::{self, Amended, Level},
    describe::{self, Description, Undescribed},
    guard::{self, Held},
    makefile, marks,
    passes::{
        self, Request,
        hosts::{self, Pinned},
    },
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
        tested::Words,
    },
    source::tree::Tree,
};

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
}

pub(crate) fn unguarded_warning(why: &str) -> String {
    format!("every kernel is built, since no selection can be made safe in this source: {why}")
}

/// What the user's flags and tools rule out.
fn barred_by_settings(setup: &Setup<'_>) -> impl Iterator<Item = (Pass, String)> {
    let (caches, flags) = (&setup.resolved.compiler_caches, &setup.context.settings.flags);
    let (ours, passed) = (&setup.resolved.recipe.flags.cxx, &setup.context.settings.tools.environment.passed);
    let changes_text =
        hosts::flag_that_changes_text(ours.iter().chain(&flags.cxx).map(String::as_str), &Words::default());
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
            Pass::MergeHosts,
            changes_text.map(|flag| format!("the flag {flag} may change what the sources say")),
        ),
        (
            Pass::MergeHosts,
            passed.first().map(|name| format!("the variable {name} may change what the sources say")),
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

/// Refuses a library that could choose a kernel that is faulty, or that has no body in the code that a GPU runs.
fn check_trust(amended: &Amended, account: &Account, recipe: &Recipe) -> Result<()> {
    if let Some(why) = &amended.faulty {
        return Err(amend::refusal(why, amend::MEND_BY_HAND));
    }
    let has_sources = |text| !amended.tree.sources_with(text).is_empty();
    let unsteered = account.reason_against(Pass::SelectSymmetric).filter(|_| has_sources("ncclSym"));
    if let Some((why, declined)) = amended.faulty_symmetric.as_ref().zip(unsteered) {
        let why = format!("{why}, and its symmetric kernels cannot be left out: {declined}");
        return Err(amend::refusal(&why, amend::MEND_BY_HAND));
    }
    let older = recipe.ptx_below(90).or(recipe.ptx_below(100).filter(|_| has_sources("_Tma")));
    let unguarded = amended.hooked.as_ref().err().map(String::as_str);
    older.zip(unguarded.or(unsteered)).map_or(Ok(()), |(arch, why)| {
        let why = format!("a newer GPU could choose a kernel that the PTX for compute_{arch} lacks: {why}");
        Err(amend::refusal(
            &why,
            "name each GPU's own architecture in NCCL_SRC_ARCHS (or --arch), with no PTX",
        ))
    })
}

/// The user's source with all that we add to it, and the kernels that it holds unless a pass selects.
pub(super) fn amended_source(setup: &Setup<'_>, level: &Level) -> Result<(Amended, Kernels)> {
    let (resolved, users) = (setup.resolved, setup.resolved.source.tree(setup.context)?);
    let mut amended = Amended::new(users, &resolved.recipe, level);
    // The Makefile's filter can only leave reductions out.
    let held = if amended.hooked.is_ok() && resolved.recipe.build_system == BuildSystem::Make {
        resolved.kernels.as_make_builds_it(users.text("src/nccl.h.in").contains("ncclAlltoAll"))
    } else {
        Kernels::all()
    };
    guard::set_held(&mut amended.tree, &Held::whole(&held, &resolved.archs, users).definitions());
    Ok((amended, held))
}

impl Attempt {
    pub fn new(setup: &Setup<'_>, setbacks: &mut Setbacks) -> Result<Self, Stop> {
        let (context, resolved) = (setup.context, setup.resolved);
        let users = resolved.source.tree(context)?;
        let may_leave_cmake =
            resolved.recipe.build_system == BuildSystem::CMake && context.settings.build_system.is_none();
        let (amended, mut held) = amended_source(setup, &setbacks.level)?;
        let (mut warnings, mut account) = (amended.missing.clone(), Account::default());
        let mut asked = resolved.kernels.clone();
        if let Some(why) = amended.faulty_symmetric.as_ref().filter(|_| asked.has(Family::Symmetric)) {
            warnings
                .push(format!("the symmetric kernels are left out, as they could give wrong results: {why}"));
            asked = asked.family(Family::Symmetric, false);
        }
        let mut only_funcs = makefile::only_funcs(&held);

        let described = match resolved.recipe.stock {
            true => Err(Undescribed::Unfit("--stock was given".into())),
            false => {
                describe::describe(setup, &amended.tree, if setbacks.filters { &only_funcs } else { "" })
            }
        };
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
                        return Self::new(setup, setbacks);
                    }
                    barred.insert(Pass::Select, why);
                }
                let request = Request {
                    kernels: &asked,
                    archs: &resolved.archs,
                    cuda: resolved.toolkit.release(),
                    barred,
                    pinned: Pinned::new(users, &resolved.recipe.version),
                };
                let improved = passes::improve(described.clone(), &request);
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
                        return Self::new(setup, setbacks);
                    }
                    None => {}
                }
                Work::Steps { description, described, improved: improved.graph }
            }
        };

        let mut recipe = resolved.recipe.clone();
        if !recipe.stock {
            check_trust(&amended, &account, &recipe)?;
        }
        match &amended.hooked {
            Err(why) if !recipe.stock => warnings.push(unguarded_warning(why)),
            _ if held != asked && !asked.has_every_call() => {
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
        account.warnings = warnings;
        Ok(Self { amended, work, only_funcs, recipe, account })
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
        if changed.0.is_empty() || failed.kind != Kind::Compile {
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
                setbacks.passes.insert(pass, "a step that it made has failed; see the build's log".into());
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
            setbacks.level = match setbacks.level {
                Level::Everything => {
                    Level::Essentials(format!("{name} did not compile with all of our fixes"))
                }
                Level::Essentials(_) => Level::Unguarded(format!("{name} did not compile with the guard")),
                Level::Unguarded(_) => {
                    let complaint = diagnose::complaints(&said).first().copied().unwrap_or_default();
                    let why = format!("{name} does not compile with the fixes that it needs: {complaint}");
                    return Err(amend::refusal(&why, amend::MEND_BY_HAND));
                }
            };
            return Ok(());
        }
        let (root, fork) = (&setup.tree.root, setup.resolved.source.folder.clone().unwrap_or_default());
        let said =
            diagnose::with_users_paths(&said, &root.join(&failed.folder), &setup.tree.source_dir(), &fork);
        Err(diagnose::error("compiling NCCL", &said, diagnose::COMPILER_LINES, &setup.log.path))
    }
}
