"""Regroup the selected device code: device_units.py SELECTION_JSON OUT_DIR PORT_SOURCES...

Prints "kind path" for each file to compile, longest first. The grouping
depends on the selection and architectures, never on the number of jobs.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import tables
from generated import (
    FUNCTION_SLOT,
    SYMMETRIC_SLOT,
    Definition,
    UnknownOutputError,
    functions_by_call,
    read_definitions,
)
from unit_files import write_unit

# Rough CPU seconds for one architecture. Only their ratios matter.
FILE_SECONDS = 4.0
UNIT_SECONDS = 26.0
SECONDS = {
    r"AllReduce_.*_SIMPLE|.*_NVLS_SIMPLE": 4.0,
    r".*_SIMPLE|SendRecv|.*_RailA2A_.*": 1.5,
    r".*_LL128": 0.8,
    r".*": 0.4,
}
# After sm_90, our patch leaves the loops over NVLS peers unrolled.
UNROLLED_SECONDS = {
    r"AllReduce_.*_NVLS_SIMPLE": 20.0,
    r"AllReduce_.*_NVLS_TREE_SIMPLE": 12.0,
    r".*_NVLS_SIMPLE": 6.0,
    **SECONDS,
}
TABLES = ("device_table.cu", "host_table.cc", "sym_kernels_host.cc")
DATA_TYPE = re.compile(r"_([iuf]\d+\w*?|bf16)(?=_|$)")
FP8_MULTIMEM = re.compile(r"LDMC.*f8|f8.*LDMC")


class Unit(NamedTuple):
    kind: str
    stem: str
    text: str
    seconds: float


def family(name: str) -> str:
    return "nvls" if "_NVLS" in name else "collnet" if "_COLLNET" in name else ""


def seconds(definitions: list[Definition], costs: dict[str, float]) -> float:
    return sum(next(costs[name] for name in costs if re.fullmatch(name, d.name)) for d in definitions)


def data_type(definition: Definition) -> str:
    found = DATA_TYPE.search(definition.name)
    return found[1] if found else ""


def render(kind: str, stem: str, definitions: list[Definition], costs: dict[str, float]) -> Unit:
    """nvcc's host pass gets nothing to parse unless the unit has a kernel."""
    includes = "".join(dict.fromkeys(line for d in definitions for line in d.includes))
    if family(definitions[0].name) == "nvls":
        includes = "#define NCCL_SRC_ROLL_PEER_LOOPS\n" + includes  # Read by our patch.
    kernels = "".join(d.text for d in definitions if d.prefix != "ncclDevFunc")
    functions = "".join(d.text for d in definitions if d.prefix == "ncclDevFunc")
    both_passes, device_pass = (includes + kernels, "") if kernels else ("", includes)
    text = f"{both_passes}#ifdef __CUDA_ARCH__\n{device_pass}{functions}#endif\n"
    return Unit(kind, stem, text, FILE_SECONDS + seconds(definitions, costs))


def pack(kind: str, stem: str, definitions: list[Definition], costs: dict[str, float]) -> list[Unit]:
    """Fill units up to UNIT_SECONDS, keeping each data type's code together."""
    batches: list[list[Definition]] = [[]]
    # The 16- and 32-bit floats come first, so that adding another type moves none of them.
    common = ("f32", "f16", "bf16")
    for name in sorted(set(map(data_type, definitions)), key=lambda t: (t not in common, t)):
        same_type = [d for d in definitions if data_type(d) == name]
        too_long = seconds(same_type, costs) > UNIT_SECONDS
        for piece in [[d] for d in same_type] if too_long else [same_type]:
            if batches[-1] and seconds(batches[-1] + piece, costs) > UNIT_SECONDS:
                batches.append([])
            batches[-1] += piece
    return [render(kind, stem, batch, costs) for batch in batches]


def group_of(definition: Definition) -> tuple[str, str]:
    """Definitions that may share a unit. Two collectives' headers cannot."""
    if definition.prefix == "ncclSymkDevKernel":
        kind = "multimem" if FP8_MULTIMEM.search(definition.name) else "symmetric"
        return kind, kind
    words = definition.name.split("_")
    collective_and_op = words[: 2 if data_type(definition) else 1]
    return "collective", "_".join([*collective_and_op, family(definition.name)]).strip("_").lower()


def symmetric_call(kernel: Definition) -> str:
    collective = kernel.name.split("_")[0]
    return f"{collective}_Sum_{data_type(kernel)}" if data_type(kernel) else collective


def is_generated(source: Path) -> bool:
    return "gensrc" in source.parts[-3:]


def unchanged(source: Path) -> Unit:
    kind = "collective" if source.suffix == ".cu" else "host"
    return Unit(kind, source.stem, f'#include "{source.name}"\n', FILE_SECONDS + 1)


def regroup(selection: dict[str, Any], sources: list[Path]) -> list[Unit]:
    originals = {s.name: s.read_text("utf-8") for s in sources if s.name in TABLES}
    device, host, symmetric = (originals[name] for name in TABLES)
    by_call = functions_by_call(host, device)
    calls = set(selection["calls"] or by_call)
    families = {"", *selection["families"]}
    wanted = {name for call in calls for name in by_call[call] if family(name) in families}

    def is_selected(definition: Definition) -> bool:
        if definition.prefix != "ncclSymkDevKernel":
            return definition.name in wanted
        if FP8_MULTIMEM.search(definition.name) and not selection["fp8_multimem_gpus"]:
            return False
        return "symmetric" in families and symmetric_call(definition) in calls

    kernel_files = sorted(s for s in sources if is_generated(s) and s.name not in TABLES)
    selected = [d for file in kernel_files for d in read_definitions(file) if is_selected(d)]
    functions, kernels, symmetric_kernels = (
        {d.name: d for d in selected if d.prefix == prefix}
        for prefix in ("ncclDevFunc", "ncclDevKernel", "ncclSymkDevKernel")
    )
    if wanted != set(functions):
        raise UnknownOutputError(f"no definition of {sorted(wanted - set(functions))}")

    groups: dict[tuple[str, str], list[Definition]] = {}
    for definition in selected:
        groups.setdefault(group_of(definition), []).append(definition)
    function_slots = [name for _, name in FUNCTION_SLOT.findall(device)]
    arrays = [
        tables.min_arch_array("ncclSrcFunctionMinArch", function_slots, functions),
        tables.min_arch_array(
            "ncclSrcSymmetricMinArch", SYMMETRIC_SLOT.findall(symmetric), symmetric_kernels
        ),
    ]
    guard = tables.guard_table(selection["fp8_multimem_gpus"], arrays)
    costs = UNROLLED_SECONDS if any(arch > 90 for arch in selection["archs"]) else SECONDS
    core = [source for source in sources if source.name in ("common.cu", "onerank.cu")]
    return [
        *(unit for group, members in groups.items() for unit in pack(*group, members, costs)),
        Unit("collective", "core", "".join(unchanged(s).text for s in core), 3 * FILE_SECONDS),
        *(unchanged(s) for s in sources if not is_generated(s) and s not in core),
        Unit("collective", "device_table", tables.device_table(device, functions), FILE_SECONDS),
        Unit("host", "host_table", tables.host_table(host, set(kernels)), 1),
        Unit("host", "symmetric_table", tables.symmetric_table(symmetric, symmetric_kernels), 1),
        Unit("host", "guard_table", guard, 1),
    ]


def main() -> None:
    selection = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    out_dir = Path(sys.argv[2])
    sources = [Path(name) for name in sys.argv[3:]]
    # The port ignores a generator's failure, and is left with an empty list of files.
    for table in TABLES:
        if not any(source.name == table and source.is_file() for source in sources):
            raise UnknownOutputError(f"{table} is missing: a generate.py failed")
    units = regroup(selection, sources)

    for unit in sorted(units, key=lambda unit: (-unit.seconds, unit.stem, unit.text)):
        suffix = ".cc" if unit.kind == "host" else ".cu"
        path = write_unit(out_dir, unit.stem, suffix, unit.text, unit.seconds)
        print(unit.kind, path)


if __name__ == "__main__":
    try:
        main()
    except UnknownOutputError as error:
        sys.exit(f"nccl-src error: NCCL's generated device code cannot be used: {error}")
