"""Write the source files that the build compiles in place of NCCL's own."""

from __future__ import annotations

import hashlib
from pathlib import Path


def write_unit(folder: Path, stem: str, suffix: str, text: str, seconds: float) -> Path:
    """Name the file after its text, so that an unchanged unit keeps its object file."""
    contents = text.encode()
    digest = hashlib.sha256(stem.encode() + contents).hexdigest()[:8]
    path = folder / f"{stem}_{digest}{suffix}"
    if not path.is_file() or path.read_bytes() != contents:
        path.write_bytes(contents)
    with (folder / "costs.tsv").open("a") as costs:  # For the progress bar.
        costs.write(f"{path.name}\t{seconds:.1f}\n")
    return path
