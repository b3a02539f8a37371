//! Decides the GPU architectures: those that were named, or else those in this machine.

use super::{nvcc::HEADERS_ONLY, process, search};
use crate::model::{Archs, SET_ARCHS, Support};
use crate::{context::Context, prelude::*, settings::NamedArchs};

fn present(context: &Context) -> Option<Archs> {
    let mut query = process::command(context, &search::which(context, "nvidia-smi")?);
    query.args(["--query-gpu=compute_cap", "--format=csv,noheader"]);
    Archs::parse(&process::output(&mut query, "").ok()?).ok()
}

/// `None` if none were named and there is no GPU to ask.
pub(crate) fn requested(context: &Context, support: Option<&Support>) -> Result<Option<Archs>> {
    let (origin, archs) = match &context.settings.archs {
        Some(NamedArchs { origin, list, overruled }) => {
            for other in overruled {
                context.warn(format!("{origin} and {other} name different architectures, and {origin} wins"));
            }
            (*origin, Archs::resolve(list, support, list.native.then(|| present(context)).flatten()))
        }
        None if context.settings.target.is_cross() => return Ok(None),
        None => {
            let Some(archs) = present(context) else { return Ok(None) };
            ("the GPUs in this machine", support.map_or(Ok(()), |nvcc| archs.check(nvcc)).map(|()| archs))
        }
    };
    let archs = archs.map_err(|error| NamedArchs::blame(origin, error))?;
    context.note(format!("architectures: {archs} (from {origin})"));
    Ok(Some(archs))
}

pub(crate) fn architectures(context: &Context, support: Option<&Support>) -> Result<Archs> {
    let archs = requested(context, support)?;
    let may_guess = context.settings.dev_defaults || context.settings.no_library;
    bail_if!(archs.is_none() && !may_guess, "no GPU architecture was given, and no GPU was found to ask";
        fix: "{SET_ARCHS}; or {HEADERS_ONLY}");
    archs.map_or_else(|| Archs::parse("90"), Ok)
}
