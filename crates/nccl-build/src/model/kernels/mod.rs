//! Which calls a build can serve.

mod device;
mod names;
mod needs;
mod selection;
#[cfg(test)]
mod tests;
mod text;

pub(crate) use names::nearest;
pub use names::{Collective, DataType, Family, Op};

pub use selection::Kernels;
