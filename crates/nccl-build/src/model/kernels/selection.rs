//! A selection, and its presets.

use super::names::{Collective, DataType, Family, Op};
use crate::prelude::*;

/// A call as its caller sees it. Only reductions have an op and a type.
pub(super) type Call = (Collective, Option<(Op, DataType)>);

/// A kernel selection. It parses from, and prints as, the language of `NCCL_SRC_KERNELS`.
///
/// ```
/// use nccl_build::{Collective, DataType, Family, Kernels, Op};
///
/// let typed = Kernels::llm()
///     .with(Collective::AllReduce, &[Op::Max], &[DataType::I64])
///     .family(Family::Nvls, false);
/// assert_eq!(typed, "llm AllReduce:max:int64 -nvls".parse()?);
/// assert_eq!(typed.to_string(), "llm all_reduce:max:i64 -nvls");
/// # Ok::<(), nccl_build::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernels {
    pub(super) calls: BTreeSet<Call>,
    pub(super) families: BTreeSet<Family>,
    /// The term `declared` was given, which allows a selection that names no call itself.
    pub(crate) declared: bool,
}

/// The preset `default`: every call, and every algorithm but CollNet.
impl Default for Kernels {
    fn default() -> Self {
        Collective::ALL.iter().fold(Self::none(), |kernels, &c| kernels.with(c, &[], &[]))
    }
}

impl Kernels {
    /// No call yet, with the algorithms of `default`. Add calls with [`with`](Self::with).
    pub fn none() -> Self {
        Self { calls: BTreeSet::new(), families: [Family::Nvls, Family::Symmetric].into(), declared: false }
    }

    /// The preset `all`: everything, as NVIDIA ships it.
    pub fn all() -> Self {
        Self::default().family(Family::CollNet, true)
    }

    /// The preset `llm`: sums and averages of floats, and every call that only moves data.
    pub fn llm() -> Self {
        use Collective::*;
        let (ops, types) = ([Op::Sum, Op::Avg], [DataType::F16, DataType::F32, DataType::Bf16]);
        let calls = [AllReduce, ReduceScatter, AllGather, Broadcast, SendRecv];
        calls.into_iter().fold(Self::none(), |kernels, collective| kernels.with(collective, &ops, &types))
    }

    /// The preset `pytorch`: `llm`, and what PyTorch and its training and serving libraries add to it.
    pub fn pytorch() -> Self {
        use {Collective::*, DataType::*};
        Self::llm()
            // Counts, flags and overflow checks. PyTorch sends a bool as u8, and sums it with `max`.
            .with(AllReduce, &[Op::Sum], &[I8, U8, I32, I64, F64])
            .with(AllReduce, &[Op::Max, Op::Min], &[I8, U8, I32, I64, F16, F32, F64, Bf16])
            .with(AllReduce, &[Op::Avg], &[F64])
            .with(AllReduce, &[Op::PreMulSum], &[F16, F32, F64, Bf16])
            .with(ReduceScatter, &[Op::PreMulSum], &[F16, F32, Bf16])
            .with(Reduce, &[Op::Sum], &[I32, I64, F16, F32, F64, Bf16])
            .with(Reduce, &[Op::Avg], &[F16, F32, Bf16])
            .with(Reduce, &[Op::Max, Op::Min], &[I64])
            .with(AllToAll, &[], &[])
            .with(Gather, &[], &[])
            .with(Scatter, &[], &[])
    }

    /// The preset `smoke`: all-reduce sum of f32 by ring and tree, for tests.
    pub fn smoke() -> Self {
        let plain = Self { families: BTreeSet::new(), ..Self::none() };
        plain.with(Collective::AllReduce, &[Op::Sum], &[DataType::F32])
    }

    /// Adds calls. An empty list means all ops, or all types. Both matter only to reductions.
    #[must_use]
    pub fn with(mut self, collective: Collective, ops: &[Op], types: &[DataType]) -> Self {
        for &op in if ops.is_empty() { Op::ALL } else { ops } {
            for &data_type in if types.is_empty() { DataType::ALL } else { types } {
                self.calls.insert(call(collective, op, data_type));
            }
        }
        self
    }

    /// Switches a family of algorithms on or off.
    #[must_use]
    pub fn family(mut self, family: Family, on: bool) -> Self {
        self.families.remove(&family);
        self.families.extend(on.then_some(family));
        self
    }

    /// Whether a library built with this selection serves the call. It serves what
    /// was selected, and what shares its code: `min` comes with `max`, for one.
    pub fn serves(&self, collective: Collective, op: Op, data_type: DataType) -> bool {
        let wanted = shared_code(call(collective, op, data_type));
        self.calls.iter().any(|&served| shared_code(served) == wanted)
    }

    /// This selection and the calls of `other`. The algorithm families stay as they are.
    pub(crate) fn joined(mut self, other: &Self) -> Self {
        self.calls.extend(&other.calls);
        self.declared = false;
        self
    }

    /// All that a Makefile's build of this selection holds, since only its reductions can be left out.
    /// All-to-all, gather and scatter came to NCCL together.
    pub(crate) fn as_make_builds_it(&self, has_all_to_all: bool) -> Self {
        let all = Collective::ALL.iter().filter(|call| has_all_to_all || **call <= Collective::SendRecv);
        let copies = all.filter(|collective| !collective.reduces());
        let kernels = copies.fold(self.clone(), |kernels, &collective| kernels.with(collective, &[], &[]));
        Self { families: Self::all().families, ..kernels }
    }

    /// With each call that shares the code of one of its own.
    pub(crate) fn with_all_it_serves(&self) -> Self {
        let served: BTreeSet<_> = self.calls.iter().copied().map(shared_code).collect();
        let calls = Self::default().calls.into_iter().filter(|&call| served.contains(&shared_code(call)));
        Self { calls: calls.collect(), ..self.clone() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(crate) fn has_every_call(&self) -> bool {
        self.calls == Self::default().calls
    }

    /// Whether a family of algorithms is on.
    pub fn has(&self, family: Family) -> bool {
        self.families.contains(&family)
    }
}

pub(super) fn call(collective: Collective, op: Op, data_type: DataType) -> Call {
    (collective, collective.reduces().then_some((op, data_type)))
}

/// The one call that stands for all those served by the same ring functions.
pub(super) fn shared_code((collective, reduction): Call) -> Call {
    use {Collective::*, DataType::*};
    let Some((op, data_type)) = reduction else {
        return (if matches!(collective, AllToAll | Gather | Scatter) { SendRecv } else { collective }, None);
    };
    let unsigned = [(I8, U8), (I32, U32), (I64, U64)].into_iter().find(|(signed, _)| *signed == data_type);
    let data_type = unsigned.map_or(data_type, |(_, unsigned)| unsigned);
    let op = match op {
        Op::Min => Op::Max,
        Op::Avg if !matches!(data_type, U8 | U32 | U64) => Op::PreMulSum,
        other => other,
    };
    (collective, Some((op, data_type)))
}
