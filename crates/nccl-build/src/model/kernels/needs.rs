//! The needs that crates declare through Cargo features.

use super::names::{DataType, normalise};
use super::selection::Kernels;

impl Kernels {
    /// The calls that nccl-src's features ask for: each named reduction for each named type, or for all
    /// types if none is named. Features that name no call, such as `static`, are passed over.
    ///
    /// ```
    /// let needs = nccl_build::Kernels::from_features(["all-reduce-sum", "bf16", "broadcast"]);
    /// assert_eq!(needs.to_string(), "all_reduce:sum:bf16 broadcast");
    /// ```
    pub fn from_features(features: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let features: Vec<_> = features.into_iter().map(|name| normalise(name.as_ref())).collect();
        let has = |name: &str| features.contains(&normalise(name));
        let types: Vec<_> = DataType::ALL.iter().copied().filter(|kind| has(&kind.to_string())).collect();
        let mut needs = Self::none();
        for (call, reduction) in Self::default().calls {
            let feature = reduction.map_or(call.to_string(), |(op, _)| format!("{call}-{op}"));
            let has_type = reduction.is_none_or(|(_, kind)| types.is_empty() || types.contains(&kind));
            needs.calls.extend((has(&feature) && has_type).then_some((call, reduction)));
        }
        let presets = [("llm", Self::llm()), ("pytorch", Self::pytorch())];
        presets.iter().filter(|(name, _)| has(name)).fold(needs, |needs, (_, preset)| needs.joined(preset))
    }
}
