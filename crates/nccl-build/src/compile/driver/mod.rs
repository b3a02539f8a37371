//! Tries a build until it gives a library, or until nothing is left to do without.

pub(super) mod attempt;
pub(crate) mod database;
pub(super) mod execute;
mod fallback;
mod outputs;
mod soundness;

use std::collections::BTreeSet;

use attempt::Attempt;
use fallback::{Approach, Outcome};

use super::{
    plan::Resolved,
    workspace::{Purpose, Workspace},
};
use crate::{error::Result, event::Event, model::account::Account, settings::Context, store::cache::Cache};

/// Hands `finish` each try, until it succeeds. `resolved` then has the route that was taken.
pub(super) fn until_done<T>(
    context: &Context,
    cache: &Cache,
    resolved: &mut Resolved,
    purpose: Purpose,
    finish: impl Fn(&Workspace<'_>, &Resolved, Attempt) -> Outcome<T>,
) -> Result<T> {
    let (report, compiles) = (&context.report, purpose == Purpose::Build && !resolved.recipe.no_library);
    let (mut approach, mut said) = (Approach::first(resolved.route.clone()), BTreeSet::new());
    let mut announce = |attempt: &Attempt| {
        let Account { warnings, passes, modules, .. } = &attempt.account;
        warnings.iter().filter(|line| said.insert(line.to_string())).for_each(|line| report.warn(line));
        let taken = modules.iter().filter(|module| module.taken).count();
        if compiles && taken > 0 {
            report.phase(
                "Taking",
                format!("{taken} of {} modules of device code from the donor", modules.len()),
            );
        }
        let ran_passes = compiles && attempt.description.is_some();
        let declined = passes.iter().filter(|pass| ran_passes && !pass.applied);
        let declined = declined.map(|pass| format!("the pass {}: {}", pass.name, pass.reason));
        declined.filter(|line| said.insert(line.clone())).for_each(|line| report.phase("Skipping", line));
    };
    loop {
        let workspace = Workspace::open(context, cache, resolved, purpose)?;
        if compiles {
            workspace.try_once("link", |trial, context, scratch| trial.link_host_code(context, scratch))?;
            report.phase("Configuring", resolved.recipe.summary());
            report.emit(Event::Log(&workspace.processes.log.path));
        }
        while approach.route == resolved.route {
            let attempt = Attempt::new(&workspace, resolved, &approach).inspect(&mut announce);
            match attempt.and_then(|attempt| finish(&workspace, resolved, attempt)) {
                Ok(done) => return Ok(done),
                Err(setback) => approach = fallback::next(approach, setback)?,
            }
        }
        drop(workspace);
        report.warn(format!("building with make, since {}", approach.route.reason));
        resolved.take_route(context, approach.route.clone());
    }
}
