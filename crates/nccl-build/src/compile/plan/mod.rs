//! What is to be built, and with which tools: the settings, once the source and the machine have had their say.

pub(crate) mod flags;
mod resolved;
mod route;
mod windows;

pub(crate) use resolved::{
    Resolved, architectures, asked_kernels, check_compiler, check_toolkit, source_and_route, toolkit,
};
pub(crate) use route::Route;
