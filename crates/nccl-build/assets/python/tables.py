"""Rewrite NCCL's dispatch tables for a selection, and write the guard's tables."""

from __future__ import annotations

import re

from generated import FUNCTION_SLOT, SYMMETRIC_SLOT, Definition


def device_table(original: str, functions: dict[str, Definition]) -> str:
    """A slot whose function was left out traps, should anything get past the guard."""
    table, slots = FUNCTION_SLOT.subn(
        lambda slot: slot[0] if slot[2] in functions else f"/*{slot[1]}*/ ncclDevFunc_LeftOut,",
        original,
    )
    if "ncclDevFunc_LeftOut" in table:
        table = "__device__ void ncclDevFunc_LeftOut() { __trap(); }\n" + table
    # The host pass never sees the functions, and needs only a variable of the table's size.
    shadow = (
        "extern __device__ void (*const ncclDevFuncTable[])();\n"
        f"__device__ void (*const ncclDevFuncTable[{slots + 1}])() = {{}};\n"
    )
    return f"#ifdef __CUDA_ARCH__\n{table}#else\n{shadow}#endif\n"


def host_table(original: str, kernels: set[str]) -> str:
    """The generic kernel can run any function, so it stands in for a missing one."""
    table = re.sub(
        r"\(void\*\)ncclDevKernel_(\w+)",
        lambda slot: slot[0] if slot[1] in kernels else "(void*)ncclDevKernel_Generic",
        original,
    )
    declaration = "__global__ void ncclDevKernel_Generic(ncclDevKernelArgs4K const);\n"
    return '#include "device.h"\n' + declaration + table


def symmetric_table(original: str, kernels: dict[str, Definition]) -> str:
    return SYMMETRIC_SLOT.sub(lambda slot: slot[0] if slot[1] in kernels else "nullptr,", original)


def min_arch_array(array: str, slots: list[str], built: dict[str, Definition]) -> str:
    rows = "".join(
        f"  {built[name].min_arch if name in built else 'ncclSrcLeftOut'}, // {name}\n" for name in slots
    )
    return f"int const {array}[] = {{\n{rows}}};\n"


def guard_table(fp8_multimem_gpus: list[int], arrays: list[str]) -> str:
    gpus = "".join(f"{gpu}, " for gpu in fp8_multimem_gpus)
    return f'#include "nccl_src_held.h"\nint const ncclSrcFp8MultimemGpus[] = {{{gpus}0}};\n' + "".join(
        arrays
    )
