"""Merge host sources, so that NCCL's headers are parsed once for several."""

from __future__ import annotations

from pathlib import Path

from compilers.includes import Macros

from .unit_files import write_unit


def include_keeping_macros(src_dir: Path, name: str) -> str:
    """A source's macros must not reach the next one."""
    macros = sorted(Macros.of((src_dir / name).read_text("latin-1")).defined)
    pushes = "".join(f'#pragma push_macro("{macro}")\n' for macro in macros)
    pops = "".join(f'#pragma pop_macro("{macro}")\n' for macro in macros)
    return f'{pushes}#include "{name}"\n{pops}'


def merge(src_dir: Path, names: list[str]) -> Path:
    return write_unit("host", ".cc", "".join(include_keeping_macros(src_dir, name) for name in names))
