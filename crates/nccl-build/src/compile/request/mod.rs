//! The request: what to build, and with which tools. It is resolved once, and no stage changes it.

mod checks;
mod flags;
mod product;
mod resolve;
mod route;

pub(crate) use checks::Checks;
pub use checks::Finding;
pub(crate) use flags::Tools;
pub(crate) use product::{Product, asked_kernels};
pub(crate) use resolve::Request;
