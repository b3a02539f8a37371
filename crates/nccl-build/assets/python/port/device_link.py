"""Give the host's object the GPU images that were linked apart, one for each architecture.

nvcc's device link writes the call that registers the kernels. Given the stubs, it also writes an image
of empty kernels, which the real ones replace here.
"""

from __future__ import annotations

import struct
from pathlib import Path

from compilers import actions
from compilers.commands import Command
from compilers.exchange import Run

# A fatbin is this mark, the length of the rest in 8 bytes, and then the images one after another.
FATBIN_MARK = bytes.fromhex("50ed55ba01001000")
FATBIN_SECTION = b".nv_fatbin\0"
# Through these, a program's own device link would take the stubs from the static library.
RELOCATABLE_SECTIONS = (b"__nv_relfatbin\0", b"__nv_module_id\0", b".nvFatBinSegment\0")


def fatbin_header(length: int) -> bytes:
    return FATBIN_MARK + struct.pack("<Q", length)


def images_in(fatbin: bytes, name: str) -> bytes:
    header, images = fatbin[:16], fatbin[16:]
    if header != fatbin_header(len(images)):
        raise OSError(f"{name} holds GPU code in an unknown format; use --build-system make")
    return images


def replace_fatbin(path: Path, fatbin: bytes) -> None:
    """Appends it to a 64-bit ELF object, and points the section's header there."""
    elf = bytearray(path.read_bytes())
    table, size, count, names_index = struct.unpack_from("<Q10x3H", elf, 40)
    (names,) = struct.unpack_from("<24xQ", elf, table + names_index * size)
    for header in range(table, table + count * size, size):
        name, start, length = struct.unpack_from("<I20x2Q", elf, header)
        if elf.startswith(FATBIN_SECTION, names + name):
            images_in(bytes(elf[start : start + length]), str(path))
            elf += bytes(-len(elf) % 8)
            struct.pack_into("<2Q", elf, header + 24, len(elf), len(fatbin))
            path.write_bytes(elf + fatbin)
            return
    raise OSError(f"{path} has no section for GPU code; use --build-system make")


def hide_device_code(path: Path) -> None:
    contents = path.read_bytes()
    for section in RELOCATABLE_SECTIONS:
        contents = contents.replace(section, b".nccl" + section[5:])
    path.write_bytes(contents)


def link_stubs_and_insert(fatbins: list[str], run: Run, command: Command) -> bool:
    if not actions.carry_out(run, command):
        return False
    images = b"".join(images_in(Path(name).read_bytes(), name) for name in fatbins)
    replace_fatbin(Path(command.output), fatbin_header(len(images)) + images)
    for name in command.given:
        if name.endswith(".o") and name != command.output:
            hide_device_code(Path(name))
    return True
