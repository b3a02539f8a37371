//! Random inputs, and the CPU reference for their reduction.
//!
//! Floats are chosen so that every partial result is exact, whatever the order of the
//! ranks. The comparison then needs no tolerance, which in FP8 would hide almost anything.

use nccl_build::{DataType, DataType::*, Op};

use super::cases::{Call, size};

/// Inputs repeat after this many elements. It is prime, so no chunk size is a multiple of it.
pub const PERIOD: usize = 4099;

/// A binary floating-point format.
#[derive(Clone, Copy)]
pub struct Float {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Float {
    pub fn of(data_type: DataType) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match data_type {
            F8E4M3 => (4, 3),
            F8E5M2 => (5, 2),
            F16 => (5, 10),
            Bf16 => (8, 7),
            F32 => (8, 23),
            F64 => (11, 52),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits })
    }

    fn bias(self) -> i64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// Cuts off what does not fit. `value` is zero or in the normal range.
    fn encode(self, value: f64) -> u64 {
        if value == 0.0 {
            return 0;
        }
        let bits = value.to_bits();
        let exponent = ((bits >> 52 & 0x7ff) as i64 - 1023 + self.bias()) as u64;
        let fraction = (bits & ((1 << 52) - 1)) >> (52 - self.fraction_bits);
        ((bits >> 63) << self.exponent_bits | exponent) << self.fraction_bits | fraction
    }

    /// Infinities and NaNs come out as numbers far from any expected value, or as themselves.
    pub fn decode(self, bits: u64) -> f64 {
        let fraction = (bits & ((1 << self.fraction_bits) - 1)) as f64 / (1u64 << self.fraction_bits) as f64;
        let exponent = (bits >> self.fraction_bits & ((1 << self.exponent_bits) - 1)) as i64;
        let sign = if bits >> (self.fraction_bits + self.exponent_bits) & 1 == 1 { -1.0 } else { 1.0 };
        sign * (fraction + f64::from(exponent > 0)) * 2f64.powi((exponent.max(1) - self.bias()) as i32)
    }
}

/// What a rank multiplies by in `premul_sum`.
fn factor(rank: usize) -> i8 {
    if rank.is_multiple_of(2) { 2 } else { -1 }
}

/// The scalar for `ncclRedOpCreatePreMulSum`, in the low bytes.
pub fn premul_scalar(data_type: DataType, rank: usize) -> u64 {
    Float::of(data_type).map_or(factor(rank) as u64, |float| float.encode(factor(rank).into()))
}

/// One period of a call's data.
pub struct Data {
    pub inputs: Vec<Vec<u8>>,
    pub reduced: Vec<u8>,
    /// For floats: each exact result, and how far NCCL's may be from it.
    pub bounds: Vec<(f64, f64)>,
}

/// One element of each rank, and their reduction.
fn integer_element(call: &Call, ranks: usize, rng: &mut fastrand::Rng) -> (Vec<u64>, u64) {
    let unused = 64 - 8 * size(call.data_type) as u32;
    let signed = matches!(call.data_type, I8 | I32 | I64);
    let value =
        |bits: u64| if signed { i128::from((bits as i64) >> unused) } else { i128::from(bits >> unused) };
    // The other ops wrap around. What an average does on overflow is not defined.
    let divisor = if call.op == Op::Avg { ranks as i128 } else { 1 };
    let values: Vec<i128> = (0..ranks).map(|_| value(rng.u64(..)) / divisor).collect();
    let each = values.iter().copied();
    let reduced = match call.op {
        Op::Prod => each.fold(1, i128::wrapping_mul),
        Op::Max => each.fold(i128::MIN, i128::max),
        Op::Min => each.fold(i128::MAX, i128::min),
        Op::PreMulSum => each.enumerate().map(|(rank, value)| value * i128::from(factor(rank))).sum(),
        _ => each.sum::<i128>() / divisor,
    };
    (values.iter().map(|&value| value as u64).collect(), reduced as u64)
}

fn float_element(call: &Call, float: Float, ranks: usize, rng: &mut fastrand::Rng) -> (Vec<f64>, (f64, f64)) {
    // Integers up to this are exact.
    let exact = 2i64 << float.fraction_bits;
    let budget = if call.op == Op::PreMulSum { exact / 2 } else { exact };
    let first = rng.usize(..ranks);
    let values: Vec<f64> = (0..ranks)
        .map(|rank| match (call.op, (rank + first) % ranks) {
            (Op::Max | Op::Min, _) => rng.i64(-exact..=exact) as f64,
            (Op::Prod, turn) => {
                let magnitude = match turn {
                    0 => rng.i64(exact / 2..exact) as f64 / exact as f64,
                    1 | 2 => 2f64.powi(rng.i32(-1..=2)),
                    _ => 1.0,
                };
                if rng.bool() { magnitude } else { -magnitude }
            }
            (_, turn) if turn as i64 >= budget => 0.0,
            _ => {
                let limit = (budget / ranks as i64).max(1);
                rng.i64(-limit..=limit) as f64
            }
        })
        .collect();
    let each = values.iter().copied();
    let reduced = match call.op {
        Op::Prod => each.product(),
        Op::Max => each.fold(f64::MIN, f64::max),
        Op::Min => each.fold(f64::MAX, f64::min),
        Op::PreMulSum => each.enumerate().map(|(rank, value)| value * f64::from(factor(rank))).sum(),
        Op::Avg => each.sum::<f64>() / ranks as f64,
        _ => each.sum(),
    };
    // NCCL multiplies by a rounded 1/ranks. That, each product and each sum is off by half an ulp at most.
    let is_rounded = call.op == Op::Avg && !ranks.is_power_of_two();
    let mean_magnitude = values.iter().map(|value| value.abs()).sum::<f64>() / ranks as f64;
    let tolerance = if is_rounded { (ranks + 2) as f64 / exact as f64 * mean_magnitude } else { 0.0 };
    (values, (reduced, tolerance))
}

impl Data {
    pub fn new(call: &Call, ranks: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(call.seed);
        let mut data = Self { inputs: vec![Vec::new(); ranks], reduced: Vec::new(), bounds: Vec::new() };
        let bytes = |bits: u64| bits.to_le_bytes().into_iter().take(size(call.data_type));
        for _ in 0..PERIOD.min(call.count * ranks) {
            // Calls that only copy get any bit pattern.
            let (inputs, reduced) = match Float::of(call.data_type).filter(|_| call.collective.reduces()) {
                None => integer_element(call, ranks, &mut rng),
                Some(float) => {
                    let (values, bounds) = float_element(call, float, ranks, &mut rng);
                    data.bounds.push(bounds);
                    (values.iter().map(|&value| float.encode(value)).collect(), float.encode(bounds.0))
                }
            };
            data.inputs.iter_mut().zip(inputs).for_each(|(input, bits)| input.extend(bytes(bits)));
            data.reduced.extend(bytes(reduced));
        }
        data
    }
}

#[cfg(test)]
mod tests {
    use nccl_build::Collective;

    use super::*;

    #[test]
    fn formats_match_known_bit_patterns() {
        let known = [
            (F8E4M3, 0xbc),
            (F8E5M2, 0xbe),
            (F16, 0xbe00),
            (Bf16, 0xbfc0),
            (F32, (-1.5f32).to_bits().into()),
        ];
        for (data_type, bits) in known {
            let float = Float::of(data_type).unwrap();
            assert_eq!((float.encode(-1.5), float.decode(bits)), (bits, -1.5));
        }
    }

    #[test]
    fn float_inputs_and_results_are_exact_in_their_type() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (&data_type, float) in DataType::ALL.iter().filter_map(|t| Some((t, Float::of(*t)?))) {
            for (&op, ranks) in Op::ALL.iter().flat_map(|op| [2, 3, 4, 16].map(|ranks| (op, ranks))) {
                let call = Call {
                    collective: Collective::AllReduce,
                    op,
                    data_type,
                    count: 1,
                    in_place: false,
                    root: 0,
                    skew: 0,
                    seed: 0,
                };
                for _ in 0..200 {
                    let (mut values, (reduced, tolerance)) = float_element(&call, float, ranks, &mut rng);
                    values.extend((tolerance == 0.0).then_some(reduced));
                    assert!(values.iter().all(|&value| float.decode(float.encode(value)) == value), "{call}");
                }
            }
        }
    }
}
