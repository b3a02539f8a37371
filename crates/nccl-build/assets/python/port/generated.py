"""Read the files that NCCL's two generators write.

The generators always run unfiltered. Function ids are compiled into kernels, so
this keeps them the same in every selection, and the same as in NVIDIA's build.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

DEFINITION = re.compile(r"DEFINE_(ncclDev(?:Func|Kernel))\((\w+),|void (ncclSymkDevKernel)_(\w+)\(")
ROW = re.compile(r"^/\* *\d+\*/ (\d+), // (.+)$", re.MULTILINE)
FUNCTION_SLOT = re.compile(r"^/\* *(\d+)\*/ ncclDevFunc_(\w+),$", re.MULTILINE)
SYMMETRIC_SLOT = re.compile(r"^\(void\*\)ncclSymkDevKernel_(\w+),$", re.MULTILINE)


class UnknownOutputError(Exception):
    """The generators wrote something that cannot be regrouped safely."""


class Definition(NamedTuple):
    """One device function or kernel, with the #if lines around it."""

    prefix: str
    name: str
    includes: tuple[str, ...]
    text: str

    @property
    def min_arch(self) -> int:
        """The lowest compute capability for which it has a body."""
        # The multicast all-gathers compile for any GPU, but store nothing before sm_90.
        floor = 900 if self.prefix == "ncclSymkDevKernel" and "MC" in self.name else 0
        return max([floor, *map(int, re.findall(r"__CUDA_ARCH__ >= (\d+)", self.text))]) // 10


def read_definitions(file: Path) -> list[Definition]:
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True)
    includes = tuple(line for line in lines if line.startswith("#include"))
    definitions = []
    text, depth = "", 0
    for line in lines:
        if line in includes or not line.strip():
            continue
        text += line
        depth += line.lstrip().startswith("#if") - line.lstrip().startswith("#endif")
        if depth == 0:
            found = DEFINITION.findall(text)
            if len(found) != 1:
                raise UnknownOutputError(f"{file.name} has an unknown definition: {text!r}")
            prefix, name = filter(None, found[0])
            definitions.append(Definition(prefix, name, includes, text))
            text = ""
    return definitions


def functions_by_call(host_table: str, device_table: str) -> dict[str, set[str]]:
    """Map a call such as AllReduce_Sum_i32 to the functions that can serve it."""
    names = dict(FUNCTION_SLOT.findall(device_table))
    calls: dict[str, set[str]] = {}
    for function_id, description in ROW.findall(host_table):
        words = description.split()
        call = "_".join(words[:-2] or words)  # Without algorithm and protocol.
        calls.setdefault(call, set()).add(names[function_id])
    if not calls:
        raise UnknownOutputError("host_table.cc lists no functions")
    return calls
