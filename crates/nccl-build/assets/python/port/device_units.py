"""Regroup the selected device code into units.

The grouping depends on the selection and architectures, never on the number of jobs.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from . import costs, tables
from .generated import (
    FUNCTION_SLOT,
    SYMMETRIC_SLOT,
    Definition,
    UnknownOutputError,
    functions_by_call,
    read_definitions,
)

# The most work in one unit. A build waits for its longest unit, and pays to parse headers for each.
UNIT_SECONDS = 40.0
# Small selections consist of these, and have too few units to keep many cores busy.
COMMON_CALLS = re.compile(r"AllGather|AllReduce_Sum_(f32|f16|bf16|u32)_")
COMMON_UNIT_SECONDS = 20.0
TABLES = ("device_table.cu", "host_table.cc", "sym_kernels_host.cc")
DATA_TYPE = re.compile(r"_([iuf]\d+\w*?|bf16)(?=_|$)")
FP8_MULTIMEM = re.compile(r"LDMC.*f8|f8.*LDMC")


class Unit(NamedTuple):
    stem: str
    text: str
    seconds: float
    # Whether it is known to compile without the headers that compilers/shortcuts.py leaves out.
    needs_few_headers: bool = False


def family(name: str) -> str:
    return "nvls" if "_NVLS" in name else "collnet" if "_COLLNET" in name else ""


def data_type(definition: Definition) -> str:
    found = DATA_TYPE.search(definition.name)
    return found[1] if found else ""


def seconds(definitions: list[Definition], archs: list[int]) -> float:
    return sum(costs.of(definition, arch) for definition in definitions for arch in archs)


def render(stem: str, definitions: list[Definition], archs: list[int]) -> Unit:
    """nvcc's host pass, if there is one, gets nothing to parse unless the unit has a kernel."""
    includes = "".join(dict.fromkeys(line for d in definitions for line in d.includes))
    if family(definitions[0].name) == "nvls":
        includes = "#define NCCL_SRC_ROLL_PEER_LOOPS\n" + includes  # Read by our patch.
    kernels = "".join(d.text for d in definitions if d.prefix != "ncclDevFunc")
    functions = "".join(d.text for d in definitions if d.prefix == "ncclDevFunc")
    both_passes, device_pass = (includes + kernels, "") if kernels else ("", includes)
    text = f"{both_passes}#ifdef __CUDA_ARCH__\n{device_pass}{functions}#endif\n"
    has_atomics = any("_PAT_" in d.name or d.prefix == "ncclSymkDevKernel" for d in definitions)
    cost = costs.PARSE_SECONDS * len(archs) + seconds(definitions, archs)
    return Unit(stem, text, cost, not has_atomics)


def pack(stem: str, definitions: list[Definition], archs: list[int], most: float) -> list[Unit]:
    """Fill each unit with up to `most` seconds of work."""
    batches: list[list[Definition]] = [[]]
    # The 16- and 32-bit floats come first, so that adding another type moves none of them.
    floats = ("f32", "f16", "bf16")
    for definition in sorted(definitions, key=lambda d: (data_type(d) not in floats, data_type(d))):
        batch = [*batches[-1], definition]
        is_common = any(COMMON_CALLS.match(d.name) and d.prefix == "ncclDevFunc" for d in batch)
        limit = most * (COMMON_UNIT_SECONDS / UNIT_SECONDS if is_common else 1)
        if batches[-1] and seconds(batch, archs) > limit:
            batches.append([])
        batches[-1].append(definition)
    return [render(stem, batch, archs) for batch in batches if batch]


def group_of(definition: Definition) -> str:
    """Definitions that may share a unit. Two collectives' headers cannot."""
    words = definition.name.split("_")
    collective_and_op = words[: 2 if data_type(definition) else 1]
    return "_".join([*collective_and_op, family(definition.name)]).strip("_").lower()


def symmetric_call(kernel: Definition) -> str:
    collective = kernel.name.split("_")[0]
    return f"{collective}_Sum_{data_type(kernel)}" if data_type(kernel) else collective


def is_generated(source: Path) -> bool:
    return "gensrc" in source.parts[-3:]


class DeviceCode:
    """The selected part of what NCCL's generators wrote."""

    def __init__(self, selection: dict[str, Any], sources: list[Path]) -> None:
        # The port ignores a generator's failure, and is left with an empty list of files.
        originals = {s.name: s.read_text("utf-8") for s in sources if s.name in TABLES and s.is_file()}
        for table in TABLES:
            if table not in originals:
                raise UnknownOutputError(f"{table} is missing: a generate.py failed")
        self._device_table, self._host_table, self._symmetric_table = map(originals.__getitem__, TABLES)
        self._fp8_multimem_gpus: list[int] = selection["fp8_multimem_gpus"]
        self.handwritten = [source for source in sources if not is_generated(source)]

        by_call = functions_by_call(self._host_table, self._device_table)
        calls = set(selection["calls"] or by_call)
        families = {"", *selection["families"]}
        wanted = {name for call in calls for name in by_call[call] if family(name) in families}

        def is_selected(definition: Definition) -> bool:
            if definition.prefix != "ncclSymkDevKernel":
                return definition.name in wanted
            if FP8_MULTIMEM.search(definition.name) and not self._fp8_multimem_gpus:
                return False
            return "symmetric" in families and symmetric_call(definition) in calls

        kernel_files = sorted(s for s in sources if is_generated(s) and s.name not in TABLES)
        selected = [d for file in kernel_files for d in read_definitions(file) if is_selected(d)]
        self._functions, self._kernels, self._symmetric = (
            {d.name: d for d in selected if d.prefix == prefix}
            for prefix in ("ncclDevFunc", "ncclDevKernel", "ncclSymkDevKernel")
        )
        if wanted != set(self._functions):
            raise UnknownOutputError(f"no definition of {sorted(wanted - set(self._functions))}")

    def collective_units(self, archs: list[int]) -> list[Unit]:
        """With the table of their functions. Each is compiled for all of `archs` at once."""
        functions = [d for d in self._functions.values() if d.min_arch <= max(archs)]
        groups: dict[str, list[Definition]] = {}
        for definition in [*self._kernels.values(), *functions]:
            groups.setdefault(group_of(definition), []).append(definition)
        most = UNIT_SECONDS * len(archs)
        table = tables.device_table(self._device_table, self._functions)
        return [
            *(unit for stem, members in groups.items() for unit in pack(stem, members, archs, most)),
            Unit("device_table", table, costs.PARSE_SECONDS * len(archs), needs_few_headers=True),
        ]

    def symmetric_units(self, archs: list[int], fp8_multimem: bool) -> list[Unit]:
        kernels = self._symmetric.values()
        members = [d for d in kernels if bool(FP8_MULTIMEM.search(d.name)) == fp8_multimem]
        # Their headers take long to parse, which leaves less for the kernels.
        return pack("multimem" if fp8_multimem else "symmetric", members, archs, UNIT_SECONDS * 0.75)

    def launch_stubs(self) -> Unit:
        text = tables.launch_stubs(self._device_table, self._kernels)
        return Unit("stubs", text, costs.PARSE_SECONDS, needs_few_headers=True)

    def host_tables(self) -> list[Unit]:
        function_slots = [name for _, name in FUNCTION_SLOT.findall(self._device_table)]
        symmetric_slots = SYMMETRIC_SLOT.findall(self._symmetric_table)
        arrays = [
            tables.min_arch_array("ncclSrcFunctionMinArch", function_slots, self._functions),
            tables.min_arch_array("ncclSrcSymmetricMinArch", symmetric_slots, self._symmetric),
        ]
        texts = {
            "host_table": tables.host_table(self._host_table, set(self._kernels)),
            "symmetric_table": tables.symmetric_table(self._symmetric_table, self._symmetric),
            "guard_table": tables.guard_table(self._fp8_multimem_gpus, arrays),
        }
        return [Unit(stem, text, costs.HOST_SOURCE_SECONDS) for stem, text in texts.items()]
