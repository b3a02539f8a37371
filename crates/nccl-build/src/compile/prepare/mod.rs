//! Adds what is ours to the user's source, in memory: the fixes, the guard and the label.

#[cfg(all(test, unix))]
mod earlier_faults;
pub(crate) mod fixes;
pub(crate) mod guard;
pub(crate) mod label;
#[cfg(all(test, unix))]
mod tests;
