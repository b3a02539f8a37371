"""Merge host sources: host_units.py GROUPS_FILE SRC_DIR OUT_DIR PORT_SOURCES...

Prints the files to compile. Only sources that are exactly as in the release are
merged, so one that the user edits is from then on compiled by itself.
"""

from __future__ import annotations

import hashlib
import re
import sys
from pathlib import Path

from unit_files import write_unit

DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)


def include_keeping_macros(src_dir: Path, name: str) -> str:
    """A source's macros must not reach the next one."""
    macros = sorted(set(DEFINE.findall((src_dir / name).read_text("latin-1"))))
    pushes = "".join(f'#pragma push_macro("{macro}")\n' for macro in macros)
    pops = "".join(f'#pragma pop_macro("{macro}")\n' for macro in macros)
    return f'{pushes}#include "{name}"\n{pops}'


def main() -> None:
    groups_file, src_dir, out_dir, *sources = map(Path, sys.argv[1:])
    separate = dict.fromkeys(sources)

    def is_unchanged(digest: str, name: str) -> bool:
        path = src_dir / name
        return path in separate and hashlib.sha256(path.read_bytes()).hexdigest().startswith(digest)

    for group in groups_file.read_text("utf-8").split("\n\n"):
        rows = [line.split() for line in group.splitlines() if not line.startswith("#")]
        names = [name for digest, name in rows if is_unchanged(digest, name)]
        if names:
            text = "".join(include_keeping_macros(src_dir, name) for name in names)
            print(write_unit(out_dir, "host", ".cc", text, seconds=9.0))
        for name in names:
            del separate[src_dir / name]
    for source in sorted(separate):
        print(source)


if __name__ == "__main__":
    main()
