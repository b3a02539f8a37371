//! CPU seconds to compile each thing, as measured on NCCL 2.29.7 with CUDA 13.0. Only their ratios matter,
//! and a wrong one only costs time.

use super::generated::{Definition, Form};

/// What a unit costs before its first function: for each architecture, and for nvcc's host pass.
pub(super) const PARSE_SECONDS: f64 = 2.5;
pub(super) const HOST_PASS_SECONDS: f64 = 3.0;

/// For a sum of f32 on sm_90.
fn of_plain_sum(definition: &Definition, arch: u32) -> f64 {
    let name = &definition.name;
    let has = |part: &str| name.contains(part);
    match definition.form {
        Form::Symmetric if has("_RailA2A_") => 5.0,
        Form::Symmetric => 0.35,
        Form::Kernel => 0.4,
        // After sm_90, our fix leaves the loops over NVLS peers unrolled.
        _ if has("_NVLS") && arch > 90 => match has("AllReduce_") {
            true if has("_NVLS_SIMPLE") => 26.0,
            true => 13.0,
            false => 9.0,
        },
        _ if name.ends_with("_LL") => 0.2,
        _ if has("_LL128") || has("_PAT_") => 0.8,
        _ if has("_NVLS") => 6.0,
        _ if has("AllReduce_") => 6.4,
        _ if has("AllGather_RING") || has("Broadcast_RING") => 4.1,
        _ => 1.7,
    }
}

pub(super) fn of(definition: &Definition, arch: u32) -> f64 {
    let factors: [(&[&str], f64); 7] = [
        (&["_f8e"], 1.45),
        (&["MinMax_f8e", "PreMulSum_f8e"], 1.15),
        (&["_u8"], 1.25),
        (&["f16"], 1.1),
        (&["f16_NVLS_"], 1.25),
        (&["_u64", "_f64"], 0.9),
        (&["MinMax", "PreMulSum", "SumPostDiv"], 1.13),
    ];
    let found = factors.iter().filter(|(parts, _)| parts.iter().any(|part| definition.name.contains(part)));
    let factor: f64 = found.map(|(_, factor)| factor).product();
    if arch < definition.min_arch { 0.0 } else { factor * of_plain_sum(definition, arch) }
}

/// From sm_100 on, nvlink works on every function again. Its cost makes those units go first.
pub(super) fn of_link(code_seconds: f64, arch: u32) -> f64 {
    1.0 + if arch >= 100 { code_seconds * 0.025 } else { 0.0 }
}
