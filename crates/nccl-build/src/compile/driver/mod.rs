//! Puts the stages together, and tries a build until it gives a library, or until nothing is left to do without.

mod alias;
mod attempt;
mod bitcode;
pub(crate) mod cluster;
pub(crate) mod database;
mod execute;
mod fallback;
mod lower;
mod outputs;
pub(crate) mod preflight;
mod soundness;

use attempt::Attempt;
use fallback::Approach;

use super::setback::{Outcome, Setback};
use super::workspace::{BuildContext, Purpose, Workspace};
use super::{describe, request::Request};
use crate::model::{Recipe, Report};
use crate::store::{Built, Cache};
use crate::{context::Context, event::Event, prelude::*};

/// Asks build files that we do not know for their commands. If those are a CMake port that was not asked for
/// and that fails, the request is the Makefile's from here on, with its own key.
pub(crate) fn start<'a>(context: &'a Context, cache: &'a Cache, request: Request) -> BuildContext<'a> {
    let commands_sha256 = request.source.has_known_build_files().then(String::new);
    let build = BuildContext { context, cache, request, commands_sha256 };
    let listed = || {
        let workspace = Workspace::open(&build, Purpose::Plan)?;
        let description = describe::of(&workspace, workspace.source, None);
        workspace.tree.clear()?;
        Ok(description?.sha256(&workspace.tree.root))
    };
    let may_change = build.request.route.may_change;
    match build.commands_sha256.is_none().then(listed) {
        Some(Ok(commands_sha256)) => BuildContext { commands_sha256, ..build },
        Some(Err(Setback::Final(error))) if error.kind() == ErrorKind::Compile && may_change => {
            let reason = format!("the CMake port failed: {}", error.first_detail());
            context.warn(format!("building with make, since {reason}"));
            start(context, cache, build.request.by_make(context, reason))
        }
        _ => build,
    }
}

/// Hands `finish` each try, until it succeeds.
fn until_done<T>(workspace: &Workspace<'_>, finish: impl Fn(Attempt) -> Outcome<T>) -> Result<T> {
    let (mut approach, mut warned) = (Approach::default(), BTreeSet::new());
    loop {
        let attempt = Attempt::new(workspace, &approach);
        let warnings = attempt.iter().flat_map(|attempt| &attempt.report.warnings);
        warnings.filter(|line| warned.insert(line.to_string())).for_each(|line| workspace.context.warn(line));
        match attempt.and_then(&finish) {
            Ok(done) => return Ok(done),
            Err(setback) => approach = fallback::next(approach, setback)?,
        }
    }
}

pub(crate) fn compile(build @ BuildContext { context, request, .. }: &BuildContext<'_>) -> Result<Built> {
    let workspace = &Workspace::open(build, Purpose::Build)?;
    if !request.recipe.no_library {
        preflight::disk_space(build.cache.root(), request)?;
        preflight::once(workspace, preflight::Trial::Link)?;
        context.phase("Configuring", request.recipe.summary());
        context.emit(Event::Log(&workspace.processes.log.path));
    }
    workspace.sccache.iter().for_each(|sccache| cluster::announce(context, sccache));
    let built = until_done(workspace, |attempt| execute::execute(workspace, attempt))?;
    workspace.sccache.iter().for_each(|sccache| cluster::sum_up(workspace, sccache));
    Ok(built)
}

/// What a build would hold, and what would become of each pass and fix. It runs the build files' generators.
pub(crate) fn foresee(build: &BuildContext<'_>) -> Result<(Recipe, Report)> {
    let workspace = Workspace::open(build, Purpose::Plan)?;
    until_done(&workspace, |attempt| Ok(workspace.tree.clear().map(|()| (attempt.recipe, attempt.report))?))
}
