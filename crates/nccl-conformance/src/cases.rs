//! What to run. Every rank works out the same list.

use std::fmt;

use nccl_build::{Collective, Collective::*, DataType, Op};

use crate::data;

/// Variables under which a communicator is made, and the collectives that they bear on.
pub struct Setting {
    pub variables: &'static [(&'static str, &'static str)],
    collectives: &'static [Collective],
    /// It may ask for what the library or the machine lacks. An error is then right too.
    pub may_fail: bool,
}

const NON_BLOCKING: (&str, &str) = ("NCCL_COMM_BLOCKING", "0");
const BY_RING: &[Collective] = &[AllReduce, Reduce, ReduceScatter, AllGather, Broadcast];

macro_rules! forced {
    ($algorithm:literal, $protocol:literal, $collectives:expr) => {
        Setting {
            variables: &[("NCCL_ALGO", $algorithm), ("NCCL_PROTO", $protocol)],
            collectives: $collectives,
            may_fail: false,
        }
    };
}

pub const SETTINGS: &[Setting] = &[
    Setting { variables: &[], collectives: Collective::ALL, may_fail: false },
    Setting { variables: &[NON_BLOCKING], collectives: Collective::ALL, may_fail: false },
    forced!("Ring", "LL", BY_RING),
    forced!("Ring", "LL128", BY_RING),
    forced!("Ring", "Simple", BY_RING),
    forced!("Tree", "LL", &[AllReduce]),
    forced!("Tree", "LL128", &[AllReduce]),
    forced!("Tree", "Simple", &[AllReduce]),
    // All-reduce has none of these on one GPU, and the other two have PAT.
    Setting {
        variables: &[
            ("NCCL_ALGO", "PAT,NVLS,NVLSTree,CollNetDirect,CollNetChain"),
            ("NCCL_COLLNET_ENABLE", "1"),
            ("NCCL_DEBUG", "WARN"),
        ],
        collectives: &[AllReduce, ReduceScatter, AllGather],
        may_fail: true,
    },
];

impl Setting {
    pub fn is_non_blocking(&self) -> bool {
        self.variables.contains(&NON_BLOCKING)
    }

    pub fn forces_ll128(&self) -> bool {
        self.variables.contains(&("NCCL_PROTO", "LL128"))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&if words.is_empty() { "NCCL's own choices".into() } else { words.join(" ") })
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
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.in_place { " in place" } else { "" };
        write!(f, "{} of {} {}{place}, root {}", self.term(), self.count, self.data_type, self.root)
    }
}

/// Bytes in the largest call's count.
pub const LARGEST: usize = 3 << 20;

/// Groups of calls: for each collective, op and type, single calls from one element to
/// megabytes, in place and not, and a group of three. `quick` keeps one of these, in turn.
pub fn groups(setting: &Setting, ranks: usize, seed: u64, quick: bool) -> Vec<Vec<Call>> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut groups = Vec::new();
    for &collective in setting.collectives {
        for &op in if collective.reduces() { Op::ALL } else { &[Op::Sum] } {
            for &data_type in DataType::ALL {
                let large = rng.usize(LARGEST / 3..LARGEST) / data::size(data_type);
                let (medium, flip, root) = (rng.usize(100..30_000), rng.bool(), rng.usize(..ranks));
                let mut call = |count: usize, in_place, root: usize| Call {
                    collective,
                    op,
                    data_type,
                    count: count | 1,
                    in_place,
                    root: root % ranks,
                    seed: rng.u64(..),
                };
                let mut sizes = vec![
                    vec![call(1, flip, root)],
                    vec![call(medium, !flip, root + 1)],
                    vec![call(large, flip, root)],
                    // Broadcasts from several roots in one group have a kernel of their own.
                    vec![
                        call(3, true, root),
                        call(medium / 7, false, root + 1),
                        call(medium, flip, root + 2),
                    ],
                ];
                if quick {
                    sizes = vec![sizes.swap_remove(rng.usize(..sizes.len()))];
                }
                groups.extend(sizes);
            }
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_run_in_place_and_not_and_grouped() {
        let groups = groups(&SETTINGS[0], 2, 1, false);
        assert_eq!(groups.len(), (3 * 6 + 6) * 12 * 4);
        for sizes in groups.chunks(4) {
            assert_ne!(sizes[0][0].in_place, sizes[1][0].in_place);
            assert!(sizes[2][0].count * data::size(sizes[2][0].data_type) >= 1 << 20);
            assert_eq!((sizes[0][0].count, sizes[3].len()), (1, 3));
        }
    }
}
