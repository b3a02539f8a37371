//! Times two libraries in one process, on the same buffers and streams, in short turns.
//!
//! A machine's speed differs from one process to the next and drifts within one, by far more than libraries
//! differ. Two turns that follow each other see the same machine, so their ratio does not.

use std::time::Instant;

use nccl_build::{Collective, DataType, Op};

use super::{Stop, cases::Call, ranks::Ranks, skip};
use crate::{
    Result,
    speed::median,
    task::{Message, Round, Timed},
};

/// As in nccl-tests, a turn is many calls in a row and then one wait.
const TURN_SECONDS: f64 = 0.0005;
/// For all turns of one call.
const SECONDS: f64 = 0.04;
const FEWEST_PAIRS: f64 = 5.0;

/// Each rank's ordinary memory and its window, with room for two buffers in each.
pub struct Memory {
    kinds: [Vec<u64>; 2],
    buffer: usize,
}

pub fn prepare(sides: &[Ranks; 2], calls: &[Timed]) -> Result<Memory, Stop> {
    let buffer = calls.iter().map(|call| call.bytes).max().unwrap_or(0).next_multiple_of(2 << 20);
    let mut windows = Vec::new();
    if calls.iter().any(|call| call.windows) && sides.iter().all(|side| side.nccl.register.is_some()) {
        windows = sides[0].allocate_for_windows(2 * buffer)?.ok_or(skip("this release has no windows"))?;
        sides.iter().try_for_each(|side| side.register_windows(&windows, 2 * buffer, false))?;
    }
    Ok(Memory { kinds: [sides[0].allocate(2 * buffer)?, windows], buffer })
}

fn measure(sides: &[Ranks; 2], timed: &Timed, memory: &[u64], buffer: u64) -> Result<Round> {
    let machine = sides[0].machine;
    let collective: Collective = timed.call.parse().map_err(|_| "no such call")?;
    let count =
        (timed.bytes / 4 / if collective == Collective::AllReduce { 1 } else { machine.task.ranks }).max(1);
    let call = Call {
        collective,
        op: Op::Sum,
        data_type: DataType::F32,
        count,
        in_place: false,
        root: 0,
        skew: 0,
        seed: 0,
    };
    Message::begin(call.to_string());
    // The seconds for each call.
    let turn = |side: usize, calls: usize| {
        let (ranks, started) = (&sides[side], Instant::now());
        for _ in 0..calls {
            // SAFETY: each rank's memory has room for two of the largest buffer.
            let issue = |index: usize, place| unsafe {
                ranks.nccl.issue(&call, place, memory[index], memory[index] + buffer)
            };
            ranks.nccl.succeeded(ranks.together(1, issue))?;
        }
        ranks.wait().map(|()| started.elapsed().as_secs_f64() / calls as f64)
    };
    // The first call connects, and loads its kernel.
    let warm = [turn(0, 1)?, turn(1, 1)?, turn(0, 2)?, turn(1, 2)?];
    let one = f64::from_le_bytes(machine.agree(|| Ok(warm[2].min(warm[3]).to_le_bytes()))?);
    let calls = (TURN_SECONDS / one).ceil().min(100.0);
    let pairs = (SECONDS / 2.0 / (calls * one).max(TURN_SECONDS)).max(FEWEST_PAIRS) as usize;

    let (mut rng, mut times) = (fastrand::Rng::with_seed(machine.task.seed), vec![[0.0; 2]; pairs]);
    let mut first = 0;
    for (number, pair) in times.iter_mut().enumerate() {
        // Each goes first as often, and in no rhythm that the machine could share.
        first = if number % 2 == 0 { rng.usize(..2) } else { 1 - first };
        for side in [first, 1 - first] {
            pair[side] = turn(side, calls as usize)?;
        }
    }
    Ok(Round {
        microseconds: [0, 1].map(|side| median(times.iter().map(|pair| pair[side] * 1e6))),
        ratio: median(times.iter().map(|[own, other]| own / other)),
    })
}

pub fn run(sides: &[Ranks; 2], calls: &[Timed], memory: &Memory) -> Result<()> {
    for timed in calls {
        let addresses = &memory.kinds[usize::from(timed.windows)];
        if !addresses.is_empty() {
            Message::Measured(timed.clone(), measure(sides, timed, addresses, memory.buffer as u64)?).send();
        }
    }
    Ok(())
}
