//! The calls to make. Every rank works out the same list.

use std::fmt;

use nccl_build::{Collective, DataType, DataType::*, Op};

use crate::task::Depth;

/// Bytes in the largest call's count. Some buffers hold that for each rank, so more than 8 ranks get less.
pub fn largest(ranks: usize) -> usize {
    (3 << 20) / ranks.div_ceil(8)
}

pub fn size(data_type: DataType) -> usize {
    match data_type {
        I8 | U8 | F8E4M3 | F8E5M2 => 1,
        F16 | Bf16 => 2,
        I32 | U32 | F32 => 4,
        _ => 8,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub collective: Collective,
    pub op: Op,
    pub data_type: DataType,
    pub count: usize,
    pub in_place: bool,
    pub root: usize,
    /// By how many elements its buffers miss an aligned address.
    pub skew: usize,
    pub seed: u64,
}

impl Call {
    /// The call in the language of NCCL_SRC_KERNELS.
    pub fn term(&self) -> String {
        match self.collective.reduces() {
            true => format!("{}:{}:{}", self.collective, self.op, self.data_type),
            false => self.collective.to_string(),
        }
    }

    pub fn is_fp8(&self) -> bool {
        matches!(self.data_type, F8E4M3 | F8E5M2)
    }

    /// Whether some release has a symmetric kernel for it.
    pub fn may_be_symmetric(&self) -> bool {
        let is_float_sum = matches!(self.op, Op::Sum | Op::Avg)
            && (self.is_fp8() || matches!(self.data_type, F16 | Bf16 | F32));
        self.collective == Collective::AllGather
            || is_float_sum && matches!(self.collective, Collective::AllReduce | Collective::ReduceScatter)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (place, offset) =
            (if self.in_place { " in place" } else { "" }, self.skew * size(self.data_type));
        write!(
            f,
            "{} of {} {}{place} at byte offset {offset}, root {}",
            self.term(),
            self.count,
            self.data_type,
            self.root
        )
    }
}

/// Calls that are made together.
#[derive(Clone, Debug)]
pub struct Group {
    pub calls: Vec<Call>,
    /// They are captured in a CUDA graph, which then runs.
    pub is_graph: bool,
}

/// For each collective, op and type: single calls from one element to megabytes, in place and not, aligned and
/// not, a group of three, and a call in a graph.
pub fn groups(collectives: &[Collective], ranks: usize, seed: u64, depth: Depth) -> Vec<Group> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut groups, mut turn) = (Vec::new(), rng.usize(..100));
    for &collective in collectives {
        for &op in if collective.reduces() { Op::ALL } else { &[Op::Sum] } {
            for &data_type in DataType::ALL {
                let large = rng.usize(largest(ranks) / 3..largest(ranks)) / size(data_type);
                let [small, medium] =
                    [500..1500, 3000..30_000].map(|range| rng.usize(range) / ranks.div_ceil(8));
                let (flip, root, odd) = (rng.bool(), rng.usize(..ranks), rng.usize(..4) * 2 + 1);
                let mut call = |count: usize, in_place, root: usize, skew| Call {
                    collective,
                    op,
                    data_type,
                    count: count | 1,
                    in_place,
                    root: root % ranks,
                    skew,
                    seed: rng.u64(..),
                };
                let shapes = [
                    vec![call(1, flip, root, 0)],
                    vec![call(small, !flip, root + 1, odd)],
                    vec![call(medium, flip, root, odd - 1)],
                    vec![call(large, !flip, root, usize::from(flip))],
                    // Broadcasts from several roots in one group have a kernel of their own.
                    vec![
                        call(3, true, root, odd),
                        call(medium / 7, false, root + 1, 0),
                        call(medium, flip, root + 2, 0),
                    ],
                    vec![call(medium, !flip, root, 0)],
                ];
                let count = shapes.len();
                turn += 1;
                let chosen = shapes
                    .into_iter()
                    .enumerate()
                    .filter(|(place, _)| depth == Depth::Full || *place == turn % count);
                groups.extend(chosen.map(|(place, calls)| Group { calls, is_graph: place + 1 == count }));
            }
            // Or each type would get the same shape under every op.
            turn += 1;
        }
    }
    groups
}

/// Calls like `models`, with one element less and one more than each size at which NCCL may split its work. Blocks,
/// channels and chunks hold a power of two of bytes, or under LL128 15 of every 16.
pub fn at_edges(models: &[Call], ranks: usize) -> Vec<Call> {
    let sizes = (4..usize::BITS - 1).flat_map(|power| [15 << (power - 4), 1 << power]);
    let sizes = sizes.filter(|bytes| (16..largest(ranks)).contains(bytes));
    let edges: Vec<_> = sizes.flat_map(|bytes| [(bytes, -1), (bytes, 1)]).collect();
    // One rank has a kernel for each type that it scales. All other calls of a collective share the edges out.
    let stands_alone = |call: &Call| ranks == 1 && matches!(call.op, Op::Avg | Op::PreMulSum);
    let sets = models.chunk_by(|one, other| {
        one.collective == other.collective && !stands_alone(one) && !stands_alone(other)
    });
    let nearby = |(model, &(bytes, offset)): (&Call, &(usize, isize))| {
        let count = (bytes / size(model.data_type)).saturating_add_signed(offset);
        // Only an output of its own shows an element that was never written.
        Call { count, in_place: false, skew: 0, ..*model }
    };
    sets.flat_map(|set| set.iter().cycle().zip(&edges).map(nearby)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_rank_scales_each_type_near_each_edge_and_more_ranks_share_the_edges_out() {
        let models: Vec<_> =
            groups(Collective::ALL, 1, 1, Depth::Sample).iter().map(|group| group.calls[0]).collect();
        let of_one = at_edges(&models, 1);
        for count in [4095, 4097, 131_073, 3841] {
            assert!(
                of_one
                    .iter()
                    .any(|call| call.term() == "all_reduce:avg:f32" && call.count == count && !call.in_place)
            );
        }
        let of_two = at_edges(&models, 2);
        assert_eq!(of_two.len(), 70 * Collective::ALL.len());
        assert!(of_two.iter().all(|call| (1..largest(2)).contains(&(call.count * size(call.data_type)))));
    }

    #[test]
    fn every_call_is_run_in_place_and_not_at_an_odd_address_grouped_and_in_a_graph() {
        let all = groups(Collective::ALL, 2, 1, Depth::Full);
        assert_eq!(all.len(), (3 * 6 + 6) * 12 * 6);
        for shapes in all.chunks(6) {
            let [one, small, _, large] = [0, 1, 2, 3].map(|place| shapes[place].calls[0]);
            assert!(one.count == 1 && one.in_place != small.in_place && small.skew % 2 == 1);
            assert!(
                large.count * size(large.data_type) >= 1 << 20
                    && shapes[4].calls.len() == 3
                    && shapes[5].is_graph
            );
        }
        let sample = groups(&[Collective::AllReduce], 2, 1, Depth::Sample);
        let of_f32 = sample.iter().filter(|group| group.calls[0].data_type == F32);
        assert_eq!((sample.len(), of_f32.filter(|group| group.is_graph).count()), (72, 1));
    }
}
