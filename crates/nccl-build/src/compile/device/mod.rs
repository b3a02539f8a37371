//! NCCL's device API, in the forms that other compilers link: LLVM bitcode and LTO-IR.

pub(crate) mod bitcode;
pub(crate) mod ltoir;
