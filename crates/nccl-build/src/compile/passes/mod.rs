//! Makes a list of steps cheaper. No pass starts a program or touches the disk.
//!
//! Each checks what it relies on. If that does not hold, it declines with a reason and changes nothing.

pub(crate) mod device;
pub(crate) mod host;
