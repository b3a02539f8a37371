"""Rewrite NCCL's dispatch tables for a selection, and write the guard's tables."""

from __future__ import annotations

import re

from .generated import FUNCTION_SLOT, SYMMETRIC_SLOT, Definition


def empty_table(original: str) -> str:
    """The host never sees the functions, and needs only a variable of the table's size."""
    slots = len(FUNCTION_SLOT.findall(original))
    return (
        "extern __device__ void (*const ncclDevFuncTable[])();\n"
        f"__device__ void (*const ncclDevFuncTable[{slots + 1}])() = {{}};\n"
    )


def device_table(original: str, functions: dict[str, Definition]) -> str:
    """A slot whose function was left out traps, should anything get past the guard."""
    table = FUNCTION_SLOT.sub(
        lambda slot: slot[0] if slot[2] in functions else f"/*{slot[1]}*/ ncclDevFunc_LeftOut,",
        original,
    )
    if "ncclDevFunc_LeftOut" in table:
        table = "__device__ void ncclDevFunc_LeftOut() { __trap(); }\n" + table
    return f"#ifdef __CUDA_ARCH__\n{table}#else\n{empty_table(original)}#endif\n"


def host_table(original: str, kernels: set[str]) -> str:
    """The generic kernel can run any function, so it stands in for a missing one."""
    table = re.sub(
        r"\(void\*\)ncclDevKernel_(\w+)",
        lambda slot: slot[0] if slot[1] in kernels else "(void*)ncclDevKernel_Generic",
        original,
    )
    declaration = "__global__ void ncclDevKernel_Generic(ncclDevKernelArgs4K const);\n"
    return '#include "device.h"\n' + declaration + table


def launch_stubs(table: str, kernels: dict[str, Definition]) -> str:
    """Empty kernels, of which only the host's side is linked. steps.py says why."""
    macros = (
        "#define DEFINE_ncclDevKernel(suffix, ...) \\\n"
        "  __global__ void ncclDevKernel_##suffix(ncclDevKernelArgs4K const) { __trap(); }\n"
        "#define DEFINE_ncclDevKernel_nop DEFINE_ncclDevKernel\n"
    )
    stubs = "".join(kernel.text for kernel in kernels.values())
    return f'#include "device.h"\n{empty_table(table)}{macros}{stubs}'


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
