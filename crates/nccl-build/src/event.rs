use std::sync::Arc;

use crate::prelude::*;

/// Something that happens during a build. See [`Build::on_event`](crate::Build::on_event).
///
/// ```
/// use nccl_build::{Build, Event};
/// let build = Build::new().on_event(|event| if let Event::Warning(text) = event { eprintln!("{text}") });
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A variable was read. The build depends on it, whether it is set or not.
    VariableRead(&'a str),
    /// The build depends on this file or folder.
    PathRead(&'a Path),
    /// A choice that was made, with its reason.
    Note(&'a str),
    /// Something the user should know, though the build goes on.
    Warning(&'a str),
    /// A phase begins: a verb such as `Compiling`, and its object.
    Phase(&'a str, &'a str),
    /// Compilers are about to run, and their output goes to this file.
    Log(&'a Path),
    /// The share of the compile work that is done, from 0 to 1.
    Progress(f64),
    /// Bytes downloaded so far, and in all if the server said so.
    Download(u64, Option<u64>),
}

pub(crate) type Observer = Arc<dyn Fn(Event<'_>) + Send + Sync>;
