"""CPU seconds to compile each thing, as measured with CUDA 13.0. Only their ratios matter."""

from __future__ import annotations

import re

from .generated import Definition

# What a unit costs before its first function: for each architecture, and for nvcc's host pass.
PARSE_SECONDS = 2.0
HOST_PASS_SECONDS = 6.0
CORE_SECONDS = 6.0
PRECOMPILE_SECONDS = 9.0
HOST_GROUP_SECONDS = 11.0
HOST_SOURCE_SECONDS = 1.5

# For a sum of f32 on sm_90. The first pattern that matches counts.
SECONDS = {
    r"ncclSymk.*_RailA2A_.*": 7.0,
    r"ncclSymk.*": 0.5,
    r"ncclDevKernel.*": 0.7,
    r".*_LL": 0.4,
    r".*_LL128": 1.5,
    r".*_PAT_SIMPLE": 1.2,
    r".*_AllReduce_.*_NVLS_SIMPLE": 7.5,
    r".*_NVLS.*": 5.0,
    r".*_AllReduce_.*_CHAIN_SIMPLE": 15.0,
    r".*_AllReduce_.*_TREE_SIMPLE": 11.0,
    r".*_AllReduce_.*": 6.5,
    r".*_(AllGather|Broadcast)_RING_SIMPLE": 7.0,
    r".*": 3.0,
}
# After sm_90, our patch leaves the loops over NVLS peers unrolled.
UNROLLED_FACTOR = 6.5
# These convert each byte before they compute with it.
CONVERTS_BYTES = re.compile(r"_f8e|(PreMulSum|SumPostDiv)_u8")
CONVERSION_FACTOR = 1.7


def of(definition: Definition, arch: int) -> float:
    if arch < definition.min_arch:
        return 0.0
    name = f"{definition.prefix}_{definition.name}"
    seconds = next(cost for pattern, cost in SECONDS.items() if re.fullmatch(pattern, name))
    seconds *= CONVERSION_FACTOR if CONVERTS_BYTES.search(name) else 1
    return seconds * (UNROLLED_FACTOR if "_NVLS" in name and arch > 90 else 1)
