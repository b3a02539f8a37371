//! Why a try at a build gave no library.

use crate::{model::Pass, prelude::*};

#[derive(Debug)]
pub(crate) enum Setback {
    /// The build files do what no list of steps can say, or only their own filter can leave kernels out.
    NeedsPlainMake(String),
    /// The library would not be what the guard takes it for.
    GuardUnfit(String),
    PassFailed(Pass, String),
    /// This source compiles only without our changes. It has the compiler's complaint.
    OursDoNotCompile(String, String),
    /// Nothing of ours is at fault.
    Final(Error),
}

pub(crate) type Outcome<T> = Result<T, Setback>;

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}
