//! Carries out steps, side by side, and keeps their objects for later builds.

pub(crate) mod log;
pub(crate) mod objects;
pub(crate) mod processes;
pub(crate) mod runner;
pub(crate) mod sccache;
pub(crate) mod schedule;
pub(crate) mod slots;

pub(crate) use log::{Ended, Log};
pub(crate) use objects::Objects;
pub(crate) use processes::Processes;
pub(crate) use runner::{Failure, Runner};
pub(crate) use sccache::Sccache;
