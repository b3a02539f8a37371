//! Decides the GPU architectures: those that were named, or else those in this machine.

use super::{process, search};
use crate::error::{Error, Result};
use crate::model::{ArchList, Archs, Dialect, SET_ARCHS, Support};
use crate::settings::{Context, NamedArchs};

fn present(context: &Context) -> Option<Archs> {
    let mut query = process::command(context, &search::which(context, "nvidia-smi")?);
    query.args(["--query-gpu=compute_cap", "--format=csv,noheader"]);
    let listed = process::output(&mut query, "").ok()?;
    Some(Archs(ArchList::parse(&listed, Dialect::Ours).ok()?.images))
}

/// `None` if none were named and there is no GPU to ask.
pub(crate) fn requested(context: &Context, support: Option<&Support>) -> Result<Option<Archs>> {
    let (origin, archs) = match &context.settings.archs {
        Some(NamedArchs { origin, list, overruled }) => {
            for other in overruled {
                context
                    .events
                    .warn(format!("{origin} and {other} name different architectures, and {origin} wins"));
            }
            (*origin, Archs::resolve(list, support, list.native.then(|| present(context)).flatten()))
        }
        None if context.settings.target.is_cross() => return Ok(None),
        None => {
            let Some(archs) = present(context) else { return Ok(None) };
            (
                "the GPUs in this machine",
                support.map_or(Ok(()), |support| archs.check(support)).map(|()| archs),
            )
        }
    };
    let archs = archs.map_err(|error| NamedArchs::blame(origin, error))?;
    context.events.note(format!("architectures: {archs} (from {origin})"));
    Ok(Some(archs))
}

pub(crate) fn architectures(context: &Context, support: Option<&Support>) -> Result<Archs> {
    match requested(context, support)? {
        Some(archs) => Ok(archs),
        None if context.settings.dev_defaults || context.settings.no_library => {
            Archs::resolve(&ArchList::parse("90", Dialect::Ours)?, support, None)
        }
        None => Err(Error::new("no GPU architecture was given, and no GPU was found to ask", SET_ARCHS)
            .or(super::cuda::HEADERS_ONLY)),
    }
}
