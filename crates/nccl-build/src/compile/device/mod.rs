//! Device code that does not come from the library's own steps: that of a donor, and NCCL's device API as LLVM
//! bitcode and LTO-IR.

pub(crate) mod bitcode;
pub(crate) mod ltoir;
pub(crate) mod offer;
