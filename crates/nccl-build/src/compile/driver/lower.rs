//! From a prepared source to the steps that run: describe, compare with the donor, and apply the passes.

use super::fallback::Approach;
use crate::compile::donor::{Comparison, Donor, unfit};
use crate::compile::graph::{Graph, Kind, Role, Step};
use crate::compile::passes::{device, host};
use crate::compile::prepare::{Level, Prepared};
use crate::compile::setback::{Outcome, Setback};
use crate::compile::{describe, donor};
use crate::model::{Kernels, Pass, Report, Words};
use crate::{compile::describe::Description, compile::passes::device::regroup, compile::request::Request};
use crate::{compile::workspace::Workspace, prelude::*, source::Tree};

pub(super) struct Steps {
    pub description: Description,
    /// As the build files give them, and as they run.
    pub described: Graph,
    pub lowered: Graph,
}

pub(super) struct Library {
    pub prepared: Prepared,
    pub report: Report,
    /// What it will hold.
    pub built: Kernels,
}

impl Steps {
    /// With no pass applied, and only the steps that the caller `wants` or that another needs.
    pub fn described(workspace: &Workspace<'_>, tree: &Tree, wants: impl Fn(&Step) -> bool) -> Outcome<Self> {
        let description = describe::of(workspace, tree, workspace.commands_sha256)?;
        let mut described = description.graph(tree);
        described.keep_needed(wants);
        Ok(Self { description, lowered: described.clone(), described })
    }
}

/// The passes that the user's flags and tools rule out.
fn barred_by(Workspace { context, request, recipe, .. }: &Workspace<'_>) -> BTreeMap<Pass, String> {
    let (settings, launchers) = (&context.settings, &request.tools.launchers);
    let cxx_flags =
        Vec::from_iter(recipe.flags.cxx.iter().chain(&settings.flags.user_cxx).map(String::as_str));
    let flag = host::flag_that_changes_text(&cxx_flags, &Words::default()).map(|flag| format!("flag {flag}"));
    let variable = settings.tools.environment.passed.first().map(|name| format!("variable {name}"));
    let nvcc_flag = settings.flags.user_nvcc().find(|flag| regroup::changes_images(flag));
    let with_cache = "a compiler cache keeps nothing that was compiled with one";
    let other_cache = launchers.nvcc.as_ref().filter(|_| !launchers.is_sccache);
    let host_input = variable.or(flag).map(|what| format!("the {what} may change what the sources say"));
    let reasons = [
        (Pass::Cubins, other_cache.map(|_| "only sccache is known to keep a cubin".to_owned())),
        (Pass::Cubins, nvcc_flag.map(|flag| format!("your flags pass {flag} to nvcc"))),
        (Pass::Precompile, launchers.cxx.as_ref().map(|_| with_cache.into())),
        (Pass::Precompile, (!recipe.is_gcc()).then(|| "it is for g++".into())),
        (Pass::MergeHosts, host_input),
    ];
    reasons.into_iter().filter_map(|(pass, why)| Some((pass, why?))).collect()
}

/// The donor's source gets our fixes, and is described like the build's own.
fn compare<'a>(
    workspace: &'a Workspace<'_>,
    level: &Level,
    donor: &'a Donor,
    ours: &'a Steps,
) -> Outcome<Comparison<'a>> {
    let Workspace { context, recipe, request: Request { archs, tools, .. }, commands, .. } = workspace;
    let tree = Prepared::new(&donor.source, recipe, level).tree;
    // A release's build files read nothing outside it, and so an earlier description of it holds.
    let known = donor.manifest.is_none().then_some("").or(workspace.commands_sha256);
    let its = describe::of(workspace, &tree, known).map_err(|setback| match setback {
        Setback::NeedsPlainMake(why) => {
            let why = format!("its build cannot be compared with this one, since {why}");
            unfit(Error::new(why, "name another")).into()
        }
        other => other,
    })?;
    let link = ours.description.links().chain(its.links()).find(|name| !name.starts_with("build/lib"));
    let link = link.map(|name| format!("the build files make the link {name}, which could lead anywhere"));
    let outside = its.outside.first().map(|(_, path)| donor::read_outside(path.display()));
    let runner = workspace.runner(&Tree::default())?;
    let adjust = Box::new(|step: &mut _| commands.adjust(step));
    let (graph, cxx, jobs) = (&ours.described, &tools.cxx.path, workspace.jobs);
    let build = donor::Build { context, recipe, archs, graph, cxx, runner, jobs, adjust };
    Ok(Comparison::new(donor, build, its.graph(&tree), link.or(outside))?)
}

pub(super) fn library(
    workspace @ Workspace { request, recipe, source, .. }: &Workspace<'_>,
    approach: &Approach,
    donor: Option<&Donor>,
    ruled_out: &[(Pass, &str)],
) -> Outcome<(Steps, Library)> {
    let (archs, prepared) = (&request.archs, Prepared::new(source, recipe, &approach.level));
    let kernels = &prepared.trusted(&request.kernels);
    let prepared = prepared.with_inventory(&Kernels::all(), archs);
    // A program may be linked with the static library all the same.
    let is_archive = |step: &Step| (step.role, step.kind) == (Role::Library, Kind::Archive);
    let is_wanted = |step: &Step| recipe.static_library || !is_archive(step);
    let mut steps = Steps::described(workspace, &prepared.tree, is_wanted)?;
    let mut barred = barred_by(workspace);
    barred.extend(ruled_out.iter().map(|(pass, why)| (*pass, why.to_string())));
    barred.extend(prepared.barred.clone().into_iter().chain(approach.dropped.clone()));
    let is_compiled = |name: &String| steps.described.compiling(&format!("source/{name}")).is_some();
    let unused = prepared.hooked.iter().flatten().find(|files| !files.iter().any(is_compiled));
    match unused.map(|files| format!("{} is not compiled", files[0])) {
        Some(why) if !kernels.has_every_call() => return Err(Setback::GuardUnfit(why)),
        why => barred.extend(why.map(|why| (Pass::Select, why))),
    }
    let comparison = donor.map(|donor| compare(workspace, &approach.level, donor, &steps)).transpose()?;
    let options = device::Options { kernels, archs, cuda: recipe.cuda_release(), barred: &barred };
    let take =
        |graph: &mut _, all: Result<&mut _, _>| comparison.map_or(Vec::new(), |donor| donor.take(graph, all));
    let device::Improved { mut graph, mut report, selected } =
        device::improve(&steps.described, &options, take);
    let earlier = Vec::from_iter(request.source.unpatched.iter().chain(donor.map(|donor| &donor.source)));
    report.passes.extend(host::improve(&mut graph, source, &earlier, &recipe.version, &barred));
    graph.steps.iter_mut().for_each(|step| workspace.commands.adjust(step));

    let minutes = (graph.steps.iter().map(Step::cost).sum::<f64>() / 60.0).ceil() as u32;
    report.cpu_minutes = Some(minutes);
    let untaken = report.modules.first().and_then(|collectives| match collectives.taken {
        true => recipe.debug_info.then(|| "device code that is taken gets no line numbers".into()),
        false => Some(format!("the collectives are compiled and not taken, since {}; the build takes about {minutes} CPU minutes", collectives.reason)),
    });
    report.warnings.splice(..0, untaken);
    steps.lowered = graph;
    Ok((steps, Library { prepared, report, built: selected.unwrap_or_else(Kernels::all) }))
}
