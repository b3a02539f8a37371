//! Turns a request into a library. docs/architecture.md shows the stages.

mod describe;
mod diagnose;
pub(crate) mod donor;
pub(crate) mod driver;
mod graph;
mod passes;
mod prepare;
pub(crate) mod request;
mod run;
mod setback;
mod windows;
pub(crate) mod workspace;

pub(crate) use graph::{Kind, Step, Tool, Word, texts};
#[cfg(all(test, unix))]
pub(crate) use passes::device::tests::vendored_source;
pub(crate) use run::runner::listed_in;
