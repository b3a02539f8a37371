//! Tests of the whole product, with real nvcc on real NCCL. ci/test installs what they need,
//! and runs them one at a time, since each build takes all cores. ci/matrix runs the ignored ones.

mod beside;
mod consumers;
mod conventions;
mod dependents;
mod downloads;
mod faults;
mod fixes;
mod floors;
mod fork;
mod forks;
mod git;
mod guard;
mod inspect;
mod labels;
mod library;
mod like_make;
mod makefiles;
mod other_releases;
mod packing;
mod passes;
mod plain_make;
mod planning;
mod ports;
mod prebuilt;
mod preflight;
mod project;
mod publishing;
mod slow;
mod stale;
mod stored;
mod support;
mod toolkits;
mod trace;
mod users_files;
mod verify;
