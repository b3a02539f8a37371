"""Compare the machine code, registers and stack of each device function in two builds.

usage: compare_device_code.py OURS.so MAKEFILE.so [sm_90]

It reads the images that a GPU loads. A kernel's registers and stack there include all
that it can call. Needs cuobjdump on PATH, or the one that
ci/test installs.
"""

from __future__ import annotations

import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

INSTRUCTION_BYTES = 16
# Attributes in a cubin's .nv.info section.
ATTRIBUTES = {0x2F: "registers", 0x11: "frame", 0x12: "stack"}
SIZED_FORMAT = 4
LINKED_TYPE = 2


@dataclass
class Function:
    code: bytes
    usage: Counter[str] = field(default_factory=Counter)


def read_cubin(elf: bytes) -> dict[str, Function]:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<IIQQQQ", elf, table + index * size) for index in range(count)]

    def text_at(strings: bytes, start: int) -> str:
        return strings[start : strings.index(0, start)].decode()

    bodies = [elf[header[4] : header[4] + header[5]] for header in headers]
    names = [text_at(bodies[names_index], header[0]) for header in headers]
    sections = dict(zip(names, bodies))
    functions = {n[6:]: Function(body) for n, body in sections.items() if n.startswith(".text.")}
    for name, header in zip(names, headers):
        if name.startswith(".nv.local."):
            functions[name[10:]].usage["local"] = header[5]

    info, place = sections.get(".nv.info", b""), 0
    while place < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, place)
        if form == SIZED_FORMAT and attribute in ATTRIBUTES:
            symbol, value = struct.unpack_from("<II", info, place + 4)
            (start,) = struct.unpack_from("<I", sections[".symtab"], symbol * 24)
            owner = functions.get(text_at(sections[".strtab"], start))
            if owner:
                owner.usage[ATTRIBUTES[attribute]] = value
        place += 4 + (length if form == SIZED_FORMAT else 0)
    return functions


def find_cuobjdump() -> str:
    installed = Path(__file__).resolve().parents[2] / "target/test-tools/cuobjdump/nvidia/cu13/bin"
    found = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=installed)
    return found or sys.exit("cuobjdump is missing; put it on PATH, or run ci/test, which installs it")


def read_library(library: str, arch: str) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    with tempfile.TemporaryDirectory() as folder:
        extract = [find_cuobjdump(), "-xelf", "all", str(Path(library).resolve())]
        if subprocess.run(extract, cwd=folder, stdout=subprocess.DEVNULL).returncode != 0:
            sys.exit(f"cannot read {library}; name the lib/libnccl.so of a build")
        for cubin in Path(folder).glob(f"*.{arch}.cubin"):
            elf = cubin.read_bytes()
            for name, function in read_cubin(elf).items() if elf[0x10] == LINKED_TYPE else ():
                # A name in an anonymous namespace holds a hash of its file.
                functions[re.sub(r"^\w*_GLOBAL__N__\w+?(?=13oneRank)", "", name)] = function
    return {name: function for name, function in functions.items() if not name.startswith("__cuda")}


def main() -> None:
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    arch = sys.argv[3] if len(sys.argv) > 3 else "sm_90"
    ours, theirs = (read_library(library, arch) for library in sys.argv[1:3])
    totals: Counter[str] = Counter()
    failures = [f"{name}: in one build only" for name in sorted(set(ours) ^ set(theirs))]
    for name in sorted(set(ours) & set(theirs)):
        a, b = ours[name], theirs[name]
        if any(a.usage[key] > b.usage[key] for key in a.usage):
            failures.append(f"{name}: {dict(a.usage)} exceeds {dict(b.usage)}")
        lengths = [len(function.code) // INSTRUCTION_BYTES for function in (a, b)]
        kind = re.search(r"NVLS|ncclDevKernel|ncclSymk", name)
        label = (
            "as long" if lengths[0] == lengths[1] else "shorter" if lengths[0] < lengths[1] else "longer"
        )
        totals[f"{kind[0] if kind else 'other'} {'identical' if a.code == b.code else label}"] += 1
        if lengths[0] != lengths[1] or a.usage != b.usage:
            usage = [f"{key} {a.usage[key]}/{b.usage[key]}" for key in ("registers", "frame")]
            print(f"{name[:72]}: instructions {lengths[0]}/{lengths[1]}, {', '.join(usage)}")
    for label, count in sorted(totals.items()):
        print(f"{label}: {count}")
    print("\n".join(failures) or "no function uses more registers, stack or local memory")
    sys.exit(bool(failures) or not totals)


if __name__ == "__main__":
    main()
