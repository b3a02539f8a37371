"""Regroup the selected device code into units.

The grouping depends on the selection and architectures, never on the number of jobs.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from compilers.commands import FP8_MULTIMEM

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
UNIT_SECONDS = 29.0
# Small selections consist of these, and have too few units to keep many cores busy.
SMALL_SELECTIONS = re.compile(r"AllReduce_Sum_(f32|u32)_")
SMALL_UNIT_SECONDS = 19.0
# Sums and averages of these floats are mostly selected together.
USUAL_REDUCTIONS = re.compile(r"_(Sum|PreMulSum)_(f32|f16|bf16)_")
TABLES = ("device_table.cu", "host_table.cc", "sym_kernels_host.cc")
DATA_TYPE = re.compile(r"_([iuf]\d+\w*?|bf16)(?=_|$)")
# All that nvcc's host pass needs for symmetric kernels: it sees no body, and nothing calls its stubs.
SYMMETRIC_HOST_PASS = """#if defined(NCCL_SRC_BARE_HOST_PASS) && !defined(__CUDA_ARCH__)
union ncclSymkDevWorkArgs4K {{ char bytes[4096]; }};
#define NCCL_GRID_CONSTANT
#else
{includes}#endif
"""


class Unit(NamedTuple):
    stem: str
    text: str
    seconds: float
    # If not, it can do with the stand-in for <cuda/atomic>.
    has_atomics: bool = True


def family(name: str) -> str:
    return "nvls" if "_NVLS" in name else "collnet" if "_COLLNET" in name else ""


def data_type(definition: Definition) -> str:
    found = DATA_TYPE.search(definition.name)
    return found[1] if found else ""


def has_atomics(definitions: list[Definition]) -> bool:
    return any("_PAT_" in d.name or d.prefix == "ncclSymkDevKernel" for d in definitions)


def seconds(definitions: list[Definition], archs: list[int]) -> float:
    parsing = costs.PARSE_WITH_ATOMICS_SECONDS if has_atomics(definitions) else costs.PARSE_SECONDS
    return sum(parsing + sum(costs.of(definition, arch) for definition in definitions) for arch in archs)


def render(stem: str, definitions: list[Definition], archs: list[int]) -> Unit:
    """nvcc's host pass, if there is one, gets nothing to parse unless the unit has a kernel."""
    includes = "".join(dict.fromkeys(line for d in definitions for line in d.includes))
    if family(definitions[0].name) == "nvls":
        includes = "#define NCCL_SRC_ROLL_PEER_LOOPS\n" + includes  # Read by our patch.
    if definitions[0].prefix == "ncclSymkDevKernel":
        includes = SYMMETRIC_HOST_PASS.format(includes=includes)
    kernels = "".join(d.text for d in definitions if d.prefix != "ncclDevFunc")
    functions = "".join(d.text for d in definitions if d.prefix == "ncclDevFunc")
    both_passes, device_pass = (includes + kernels, "") if kernels else ("", includes)
    text = f"{both_passes}#ifdef __CUDA_ARCH__\n{device_pass}{functions}#endif\n"
    return Unit(stem, text, seconds(definitions, archs), has_atomics(definitions))


def pack(stem: str, definitions: list[Definition], archs: list[int], scale: int = 1) -> list[Unit]:
    """Put each definition, the costliest first, into the first unit that has room for it."""

    def fits(batch: list[Definition]) -> bool:
        is_small = any(SMALL_SELECTIONS.match(d.name) and d.prefix == "ncclDevFunc" for d in batch)
        return seconds(batch, archs) <= scale * (SMALL_UNIT_SECONDS if is_small else UNIT_SECONDS)

    batches: list[list[Definition]] = []
    # Those of small selections go together, so that they lower the limit of few units.
    for definition in sorted(
        definitions, key=lambda d: (not SMALL_SELECTIONS.match(d.name), -seconds([d], archs))
    ):
        batch = next((batch for batch in batches if fits([*batch, definition])), [])
        batches += [] if batch else [batch]
        batch.append(definition)
    return [render(stem, batch, archs) for batch in batches]


def group_of(definition: Definition) -> str:
    """Definitions that may share a unit. Two collectives' headers cannot.

    Operations are kept apart, so that adding one to a selection changes no unit of another.
    """
    collective, *rest = definition.name.split("_")
    is_usual = not data_type(definition) or USUAL_REDUCTIONS.search(definition.name)
    words = [collective, "" if is_usual else rest[0], family(definition.name)]
    return "_".join(filter(None, words)).lower()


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
        table = tables.device_table(self._device_table, self._functions)
        return [
            *(
                unit
                for stem, members in groups.items()
                for unit in pack(stem, members, archs, len(archs))
            ),
            Unit("device_table", table, costs.PARSE_SECONDS * len(archs), has_atomics=False),
        ]

    def symmetric_units(self, archs: list[int], fp8_multimem: bool) -> list[Unit]:
        kernels = self._symmetric.values()
        members = [d for d in kernels if bool(FP8_MULTIMEM.search(d.name)) == fp8_multimem]
        return pack("multimem" if fp8_multimem else "symmetric", members, archs)

    def launch_stubs(self) -> Unit:
        text = tables.launch_stubs(self._device_table, self._kernels)
        return Unit("stubs", text, costs.PARSE_SECONDS, has_atomics=False)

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
