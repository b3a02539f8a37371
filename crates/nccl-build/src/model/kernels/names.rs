//! The words of the selection language.

use strsim::damerau_levenshtein;

use crate::prelude::*;

/// Letter case, `_`, `-` and an `nccl` or `torch.` prefix make no difference.
pub(super) fn normalise(word: &str) -> String {
    let word = word.to_lowercase().replace(['_', '-'], "");
    word.strip_prefix("nccl").or(word.strip_prefix("torch.")).unwrap_or(&word).to_owned()
}

/// A name and its other spellings, which are written normalised and separated by spaces.
pub(super) type Spellings = (&'static str, &'static str);

fn spellings_of((name, others): Spellings) -> impl Iterator<Item = String> {
    others.split_whitespace().map(str::to_owned).chain([normalise(name)])
}

/// The name in `names` that `word` is most like.
pub(crate) fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names.into_iter().min_by_key(|name| damerau_levenshtein(&normalise(word), &normalise(name)))
}

/// The position of `word` in `known`, or an error with the nearest name.
pub(super) fn look_up(word: &str, what: &str, known: &[Spellings]) -> Result<usize> {
    let normal = normalise(word);
    if let Some(place) = known.iter().position(|entry| spellings_of(*entry).any(|each| each == normal)) {
        return Ok(place);
    }
    // A word that was cut short is nearest to one that it begins.
    let distance = |other: String| (!other.starts_with(&normal), damerau_levenshtein(&normal, &other));
    let nearest = known.iter().min_by_key(|entry| spellings_of(**entry).map(distance).min());
    bail!("`{word}` is not a known {what}; did you mean `{}`?", nearest.map_or("", |entry| entry.0);
        fix: "use one of {}", join(known.iter().map(|entry| entry.0), ", "))
}

macro_rules! vocabulary {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($variant:ident = $name:literal $others:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", $name, "`")] $variant,)+
        }

        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub(super) const SPELLINGS: &[Spellings] = &[$(($name, $others)),+];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(Self::SPELLINGS[*self as usize].0)
            }
        }

        impl std::str::FromStr for $type {
            type Err = Error;

            fn from_str(word: &str) -> Result<Self> {
                Ok(Self::ALL[look_up(word, $what, Self::SPELLINGS)?])
            }
        }
    };
}

vocabulary! {
    /// An NCCL call that moves data.
    Collective, "collective" {
        AllReduce = "all_reduce" "",
        Reduce = "reduce" "",
        ReduceScatter = "reduce_scatter" "",
        AllGather = "all_gather" "",
        Broadcast = "broadcast" "bcast allgatherv",
        SendRecv = "send_recv" "send recv p2p",
        AllToAll = "all_to_all" "all2all",
        Gather = "gather" "",
        Scatter = "scatter" "",
    }
}

vocabulary! {
    /// A reduction. `PreMulSum` is any op made by `ncclRedOpCreatePreMulSum`.
    Op, "op" {
        Sum = "sum" "add",
        Prod = "prod" "product mul",
        Max = "max" "maximum",
        Min = "min" "minimum",
        Avg = "avg" "average mean",
        PreMulSum = "premul_sum" "premul",
    }
}

vocabulary! {
    /// The type of the elements.
    DataType, "type" {
        I8 = "i8" "int8 char",
        U8 = "u8" "uint8 byte bool",
        I32 = "i32" "int32 int",
        U32 = "u32" "uint32",
        I64 = "i64" "int64 long",
        U64 = "u64" "uint64",
        F16 = "f16" "float16 fp16 half",
        F32 = "f32" "float32 fp32 float",
        F64 = "f64" "float64 fp64 double",
        Bf16 = "bf16" "bfloat16",
        F8E4M3 = "f8e4m3" "float8e4m3 float8e4m3fn fp8e4m3 e4m3",
        F8E5M2 = "f8e5m2" "float8e5m2 fp8e5m2 e5m2",
    }
}

vocabulary! {
    /// Algorithms that can be left out. NCCL then uses ring, tree or PAT.
    Family, "algorithm family" {
        CollNet = "collnet" "",
        Nvls = "nvls" "",
        Symmetric = "symmetric" "sym",
    }
}

impl Collective {
    /// Whether it takes an op, so that its kernels differ by op and type.
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }
}
