//! One call's memory on one rank: before the call, and as it must be afterwards.

use std::ops::Range;

use nccl_build::Collective::*;

use super::{
    cases::{self, Call},
    data::{Data, Float},
};
use crate::Result;

/// Bytes around each buffer that must not change.
const MARGIN: usize = 256;
const FILLER: u8 = 0xa5;

pub struct Layout {
    pub before: Vec<u8>,
    pub send: usize,
    pub receive: usize,
    output: Range<usize>,
    after: Vec<u8>,
    /// Bounds for reduced floats, and the index of the output's first element in them.
    bounds: (Vec<(f64, f64)>, usize),
}

/// `length` bytes of the endless repetition of `period`, from `start` on.
fn repeated(period: &[u8], start: usize, length: usize) -> Vec<u8> {
    let start = start % period.len();
    period.repeat((start + length).div_ceil(period.len()))[start..start + length].to_vec()
}

impl Layout {
    pub fn new(call: &Call, rank: usize, ranks: usize) -> Self {
        let Data { inputs, reduced, bounds } = Data::new(call, ranks);
        let block = call.count * cases::size(call.data_type);
        let (own, skew) = (rank * block, call.skew * cases::size(call.data_type));
        let is_root = rank == call.root;
        let from_all = |start| inputs.iter().flat_map(|input| repeated(input, start, block)).collect();
        let expected: Vec<u8> = match call.collective {
            Reduce | Gather if !is_root => Vec::new(),
            AllReduce | Reduce => repeated(&reduced, 0, block),
            ReduceScatter => repeated(&reduced, own, block),
            AllGather | Gather => from_all(0),
            AllToAll => from_all(own),
            Broadcast => repeated(&inputs[call.root], 0, block),
            Scatter => repeated(&inputs[call.root], own, block),
            _ => repeated(&inputs[(rank + ranks - 1) % ranks], 0, block),
        };
        let blocks = if matches!(call.collective, ReduceScatter | AllToAll | Scatter) { ranks } else { 1 };
        let input = repeated(&inputs[rank], 0, blocks * block);

        let (send, receive) = match call.collective {
            AllReduce | Reduce | Broadcast if call.in_place => (0, 0),
            ReduceScatter | Scatter if call.in_place && (is_root || call.collective == ReduceScatter) => {
                (0, own)
            }
            AllGather | Gather if call.in_place && !expected.is_empty() => (own, 0),
            _ => (0, input.len().next_multiple_of(MARGIN) + MARGIN),
        };
        let (send, receive) = (MARGIN + skew + send, MARGIN + skew + receive);
        let output = receive..receive + expected.len();
        let end = (send + input.len()).max(output.end).max(receive + block);

        let mut before = vec![FILLER; end.next_multiple_of(MARGIN) + MARGIN];
        // Poison: every byte wrong, and for floats a NaN, which no tolerance lets through.
        let poison = |byte: &u8| if bounds.is_empty() { !byte } else { 0xff };
        before[output.clone()].iter_mut().zip(&expected).for_each(|(place, byte)| *place = poison(byte));
        before[send..send + input.len()].copy_from_slice(&input);
        let mut after = before.clone();
        after[output.clone()].copy_from_slice(&expected);
        let first = if call.collective == ReduceScatter { rank * call.count } else { 0 };
        Self { before, send, receive, output, after, bounds: (bounds, first) }
    }

    pub fn check(&self, call: &Call, actual: &[u8]) -> Result<()> {
        let Range { start, end } = self.output;
        if actual[..start] != self.after[..start] || actual[end..] != self.after[end..] {
            return Err("memory outside the output was changed".into());
        }
        if actual == self.after {
            return Ok(());
        }
        let size = cases::size(call.data_type);
        let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let (bounds, first) = &self.bounds;
        let pairs = actual[start..end].chunks(size).zip(self.after[start..end].chunks(size));
        for (index, (got, wanted)) in pairs.enumerate().filter(|(_, (got, wanted))| got != wanted) {
            let (got, wanted) = match Float::of(call.data_type).filter(|_| !bounds.is_empty()) {
                None => (format!("{:#x}", bits(got)), format!("{:#x}", bits(wanted))),
                Some(float) => {
                    let (value, (exact, tolerance)) =
                        (float.decode(bits(got)), bounds[(first + index) % bounds.len()]);
                    if (value - exact).abs() <= tolerance {
                        continue;
                    }
                    (format!("{value:e}"), format!("{exact:e}"))
                }
            };
            let untouched = if actual == self.before { "; the output was never written" } else { "" };
            return Err(format!("wrong result: element {index} is {got}, not {wanted}{untouched}"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{task::Depth, worker::cases::groups};

    #[test]
    fn right_results_pass_and_untouched_or_overrun_ones_do_not() {
        let calls = groups(nccl_build::Collective::ALL, 3, 1, Depth::Sample)
            .into_iter()
            .flat_map(|group| group.calls);
        for call in calls.filter(|call| !call.in_place && call.count < 30_000) {
            let call = &call;
            let layout = Layout::new(call, call.root, 3);
            assert_eq!(layout.check(call, &layout.after), Ok(()), "{call}");
            assert!(layout.check(call, &layout.before).unwrap_err().contains("never written"), "{call}");
            let mut overrun = layout.after.clone();
            overrun[layout.output.end] = 0;
            assert!(layout.check(call, &overrun).unwrap_err().contains("outside"), "{call}");
        }
    }
}
