//! Carries out steps, side by side, and keeps their objects for later builds.

pub(crate) mod commands;
pub(crate) mod diagnose;
pub(crate) mod log;
pub(crate) mod objects;
pub(crate) mod processes;
pub(crate) mod runner;
pub(crate) mod schedule;
pub(crate) mod slots;
