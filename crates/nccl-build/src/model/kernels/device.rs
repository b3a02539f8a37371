//! From calls, as users name them, to NCCL's device code.

use super::names::{Collective, DataType, Family, Op};
use super::selection::{Call, Kernels, shared_code};
use crate::prelude::*;

/// The call's names in NCCL's generator, such as `AllReduce_MinMax_i64`.
fn generator_names(call: Call) -> Vec<String> {
    let ops = ["Sum", "Prod", "MinMax", "MinMax", "SumPostDiv", "PreMulSum"];
    match (shared_code(call), call.1) {
        // Broadcasts from several roots in one group run as AllGatherV.
        ((Collective::Broadcast, _), _) => vec!["Broadcast".into(), "AllGatherV".into()],
        ((call, Some((op, _))), Some((_, kind))) => vec![format!("{call:?}_{}_{kind}", ops[op as usize])],
        ((collective, _), _) => vec![format!("{collective:?}")],
    }
}

/// The call that stands for those with the same NVLS functions, if it has any.
fn nvls_code(call: Call) -> Option<Call> {
    use DataType::*;
    let shared = shared_code(call);
    match shared.1 {
        None | Some((Op::Sum, U32 | U64 | F16 | F32 | F64 | Bf16)) => Some(shared),
        // The switch compares signed and unsigned integers differently.
        Some((Op::Max, U32 | U64 | F16 | Bf16)) => Some((shared.0, Some((Op::Max, call.1?.1)))),
        Some(_) => None,
    }
}

impl Kernels {
    pub(crate) fn generator_calls(&self) -> BTreeSet<String> {
        self.calls.iter().copied().flat_map(generator_names).collect()
    }

    /// Each reduction as NCCL's generator names it, such as `AllReduce MinMax i64`, and whether it is needed.
    /// A signed type runs the code of its unsigned twin, so the two are needed together.
    pub(crate) fn generator_reductions(&self) -> BTreeMap<String, bool> {
        let reductions = Self::default().calls.into_iter().filter_map(|(c, rest)| Some((c, rest?)));
        let row = |(collective, (op, data_type)): (Collective, (Op, DataType))| {
            let name = generator_names((collective, Some((op, data_type)))).concat().replace('_', " ");
            (name, self.serves(collective, op, data_type))
        };
        reductions.map(row).collect()
    }

    /// How many of NCCL 2.29.7's collective device functions the selection compiles.
    pub fn function_count(&self) -> usize {
        // Functions per call: always built, with CollNet, with NVLS.
        let functions = |(collective, _): Call| match collective {
            Collective::AllReduce => [6, 2, 2],
            Collective::ReduceScatter | Collective::AllGather => [4, 1, 1],
            Collective::Reduce => [3, 0, 0],
            Collective::Broadcast => [6, 0, 0],
            _ => [1, 0, 0],
        };
        let sum = |calls: &BTreeSet<Call>, column: usize| -> usize {
            calls.iter().map(|&call| functions(call)[column]).sum()
        };
        let shared = self.calls.iter().copied().map(shared_code).collect();
        let nvls = self.calls.iter().copied().filter_map(nvls_code).collect();
        sum(&shared, 0)
            + usize::from(self.has(Family::CollNet)) * sum(&shared, 1)
            + usize::from(self.has(Family::Nvls)) * sum(&nvls, 2)
    }
}
