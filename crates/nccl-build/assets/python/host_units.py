"""Merge host sources: host_units.py SELECTION_JSON SRC_DIR OUT_DIR SOURCES...

Prints the files to compile.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

from unit_files import note_cost, write_unit

DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)


def include_keeping_macros(src_dir: Path, name: str) -> str:
    """A source's macros must not reach the next one."""
    macros = sorted(set(DEFINE.findall((src_dir / name).read_text("latin-1"))))
    pushes = "".join(f'#pragma push_macro("{macro}")\n' for macro in macros)
    pops = "".join(f'#pragma pop_macro("{macro}")\n' for macro in macros)
    return f'{pushes}#include "{name}"\n{pops}'


def main() -> None:
    selection_file, src_dir, out_dir, *sources = map(Path, sys.argv[1:])
    selection = json.loads(selection_file.read_text("utf-8"))
    separate = {*sources, *(src_dir / name for name in selection["added_host_sources"])}
    for group in selection["host_groups"]:
        names = [name for name in group if src_dir / name in separate]
        if names:
            text = "".join(include_keeping_macros(src_dir, name) for name in names)
            print(write_unit(out_dir, "host", ".cc", text, seconds=9.0))
        separate -= {src_dir / name for name in names}
    for source in sorted(separate):
        note_cost(out_dir, source.name, seconds=1.5)
        print(source)


if __name__ == "__main__":
    main()
