"""Write the source files that the build compiles in place of NCCL's own."""

from __future__ import annotations

import hashlib
from pathlib import Path

FOLDER = Path("nccl-src/units")


def write_unit(stem: str, suffix: str, text: str) -> Path:
    """Name the file after its text, so that an unchanged unit keeps its object file."""
    contents = text.encode()
    digest = hashlib.sha256(stem.encode() + contents).hexdigest()[:8]
    path = FOLDER / f"{stem}_{digest}{suffix}"
    FOLDER.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path
