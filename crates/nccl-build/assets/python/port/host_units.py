"""Merge host sources, so that NCCL's headers are parsed once for several."""

from __future__ import annotations

from pathlib import Path

from compilers.includes import Macros

from . import costs
from .unit_files import write_unit


def include_keeping_macros(src_dir: Path, name: str) -> str:
    """A source's macros must not reach the next one."""
    macros = sorted(Macros.of((src_dir / name).read_text("latin-1")).defined)
    pushes = "".join(f'#pragma push_macro("{macro}")\n' for macro in macros)
    pops = "".join(f'#pragma pop_macro("{macro}")\n' for macro in macros)
    return f'{pushes}#include "{name}"\n{pops}'


def regroup(src_dir: Path, sources: set[Path], groups: list[list[str]]) -> dict[Path, float]:
    """The files to compile, with their costs."""
    units = {}
    for group in groups:
        names = [name for name in group if src_dir / name in sources]
        if names:
            text = "".join(include_keeping_macros(src_dir, name) for name in names)
            seconds = costs.HOST_GROUP_SECONDS if len(group) > 1 else costs.HOST_SOURCE_SECONDS
            units[write_unit("host", ".cc", text)] = seconds
        sources = sources - {src_dir / name for name in names}
    return {**units, **dict.fromkeys(sorted(sources), costs.HOST_SOURCE_SECONDS)}
