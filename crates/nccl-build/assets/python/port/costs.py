"""CPU seconds to compile each thing, as measured with CUDA 13.0. Only their ratios matter."""

from __future__ import annotations

import functools
import math
import re

from .generated import Definition

# What a unit costs before its first function: for each architecture, and for nvcc's host pass.
PARSE_SECONDS = 1.0
PARSE_WITH_ATOMICS_SECONDS = 2.5
HOST_PASS_SECONDS = 3.0
CORE_SECONDS = 6.0
PRECOMPILE_SECONDS = 6.0
HOST_GROUP_SECONDS = 12.0
HOST_SOURCE_SECONDS = 1.0

# For a sum of f32 on sm_90. The first pattern that matches counts.
SECONDS = {
    r"ncclSymk.*_RailA2A_.*": 5.0,
    r"ncclSymk.*": 0.35,
    r"ncclDevKernel.*": 0.4,
    r".*_LL": 0.2,
    r".*_LL128": 0.8,
    r".*_PAT_SIMPLE": 0.8,
    r".*_NVLS.*": 6.0,
    r".*_AllReduce_.*": 6.4,
    r".*_(AllGather|Broadcast)_RING_SIMPLE": 4.1,
    r".*": 1.7,
}
# Each pattern that is found counts.
FACTORS = {
    r"_f8e": 1.45,
    r"(MinMax|PreMulSum)_f8e": 1.15,
    r"_u8": 1.25,
    r"_b?f16": 1.1,
    r"_b?f16_NVLS_": 1.25,
    r"_[uf]64": 0.9,
    r"MinMax|PreMulSum|SumPostDiv": 1.13,
}
# After sm_90, our patch leaves the loops over NVLS peers unrolled.
UNROLLED_SECONDS = {r".*_AllReduce_.*_NVLS_SIMPLE": 26.0, r".*_AllReduce_.*": 13.0, r".*": 9.0}


@functools.lru_cache(maxsize=None)
def of(definition: Definition, arch: int) -> float:
    if arch < definition.min_arch:
        return 0.0
    name = f"{definition.prefix}_{definition.name}"
    table = UNROLLED_SECONDS if "_NVLS" in name and arch > 90 else SECONDS
    seconds = next(cost for pattern, cost in table.items() if re.fullmatch(pattern, name))
    return seconds * math.prod(factor for pattern, factor in FACTORS.items() if re.search(pattern, name))


def of_link(code_seconds: float, arch: int) -> float:
    """From sm_100 on, nvlink works on every function again. Its cost makes those units go first."""
    return HOST_SOURCE_SECONDS + code_seconds * (0.025 if arch >= 100 else 0.0)
