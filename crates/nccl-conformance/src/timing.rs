//! Times collectives as nccl-tests does: many in a row on one stream, and then one wait.

use std::time::Instant;

use nccl_build::{Collective, DataType, Op};

use crate::{
    Result,
    cases::Call,
    ranks::Ranks,
    task::{Message, Task, Way},
};

/// Of the larger buffer, in bytes.
const SIZES: [usize; 6] = [256, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20];
/// The first warms up. Of the others, the median counts.
const BATCHES: usize = 10;

pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn microseconds(
    ranks: &Ranks,
    call: &Call,
    memory: &[u64],
    largest: usize,
    calls: usize,
    batches: usize,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..batches {
        let started = Instant::now();
        for _ in 0..calls {
            // SAFETY: each rank's memory has room for two of the largest buffer.
            let issue = |index: usize, place| unsafe {
                ranks.nccl.issue(call, place, memory[index], memory[index] + largest as u64)
            };
            ranks.nccl.succeeded(ranks.together(1, issue))?;
        }
        ranks.wait()?;
        times.push(started.elapsed().as_secs_f64() * 1e6 / calls as f64);
    }
    Ok(median(&mut times[1..]))
}

pub fn run(ranks: &Ranks, task: &Task, calls: &[String], with_windows: bool) -> Result<()> {
    // Processes that share a GPU take turns on it, and a call then takes milliseconds.
    let (sizes, most_calls, batches) =
        if task.way == Way::Sockets { (&SIZES[..4], 3, 4) } else { (&SIZES[..], 200, BATCHES) };
    let largest = sizes[sizes.len() - 1];
    let plain = ranks.allocate(2 * largest)?;
    let windows = if with_windows { ranks.allocate_windows(false, 2 * largest)? } else { None };
    for (is_window, memory) in [(false, Some(plain)), (true, windows)] {
        for (name, memory) in calls.iter().filter_map(|name| Some((name, memory.as_ref()?))) {
            let collective: Collective = name.parse().map_err(|_| "no such call")?;
            for &bytes in sizes {
                let count = bytes / 4 / if collective == Collective::AllReduce { 1 } else { task.ranks };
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
                let time = microseconds(
                    ranks,
                    &call,
                    memory,
                    largest,
                    ((256 << 20) / bytes).clamp(2, most_calls),
                    batches,
                )?;
                Message::Timed(name.clone(), is_window, bytes, time).send();
            }
        }
    }
    Ok(())
}
