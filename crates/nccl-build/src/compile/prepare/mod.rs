//! Adds what is ours to the user's source, in memory: the fixes, the guard and the label.

#[cfg(all(test, unix))]
mod earlier_faults;
pub(crate) mod guard;
pub(crate) mod label;
pub(crate) mod prepared;
#[cfg(all(test, unix))]
mod tests;

pub(crate) use label::NOTE_SOURCE;
pub(crate) use prepared::{Level, Prepared};
