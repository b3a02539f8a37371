//! A kernel that stands for a program's own work before and after a call.

use std::time::Duration;

use super::{cuda::Handle, ranks::Ranks};
use crate::Result;

/// Each rank's kernel, and memory for it to copy from and to.
pub struct Copier {
    kernels: Vec<Handle>,
    pub staging: Vec<u64>,
}

impl Copier {
    pub fn new(ranks: &Ranks, bytes: usize) -> Result<Self> {
        let (cuda, ptx) = (ranks.cuda, include_str!("late_copy.ptx"));
        let for_older = ptx.replace("sm_90", "sm_50").replace("griddepcontrol.launch_dependents;", "");
        let kernels = ranks.each.iter().map(|(lane, _)| {
            cuda.enter(*lane)?;
            cuda.load_kernel(if lane.is_sm_90_or_later { ptx } else { &for_older }, c"late_copy")
        });
        Ok(Self { kernels: kernels.collect::<Result<_>>()?, staging: ranks.allocate(bytes)? })
    }

    /// Puts a copy on the stream of the rank at `index`. It lets the next kernel start, and then waits for `delay`.
    pub fn start(
        &self,
        ranks: &Ranks,
        index: usize,
        [to, from]: [u64; 2],
        bytes: usize,
        delay: Duration,
    ) -> Result<()> {
        let lane = ranks.each[index].0;
        ranks.cuda.enter(lane)?;
        ranks.cuda.launch_block(
            lane,
            self.kernels[index],
            [to, from, bytes as u64 / 4, delay.as_nanos() as u64],
        )
    }
}
