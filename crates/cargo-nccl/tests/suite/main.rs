//! Tests of the whole product, with real nvcc on real NCCL. ci/test installs what they need,
//! and runs them one at a time, since each build takes all cores.

mod consumers;
mod dependents;
mod downloads;
mod faults;
mod library;
mod planning;
mod preflight;
mod publishing;
mod support;
