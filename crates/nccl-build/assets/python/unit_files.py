"""Write the source files that the build compiles in place of NCCL's own."""

from __future__ import annotations

import hashlib
from pathlib import Path


def write_unit(folder: Path, stem: str, suffix: str, text: str, seconds: float) -> Path:
    """Name the file after its text, so that an unchanged unit keeps its object file."""
    contents = text.encode()
    digest = hashlib.sha256(stem.encode() + contents).hexdigest()[:8]
    path = folder / f"{stem}_{digest}{suffix}"
    path.write_bytes(contents)
    note_cost(folder, path.name, seconds)
    return path


def note_cost(folder: Path, name: str, seconds: float) -> None:
    """For the progress bar."""
    with (folder / "costs.tsv").open("a") as costs:
        costs.write(f"{name}\t{seconds:.1f}\n")
