"""Follow a source's #include lines through the tree, as if every #if were true."""

from __future__ import annotations

import functools
import os
import re
from typing import NamedTuple

from .commands import Command
from .exchange import Run, read_text

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
MACRO = re.compile(r"^[ \t]*#[ \t]*(define|undef)[ \t]+(\w+)", re.MULTILINE)


class Macros(NamedTuple):
    defined: set[str]
    undefined: set[str]

    @staticmethod
    def of(text: str) -> Macros:
        found = MACRO.findall(text)
        return Macros(*({name for verb, name in found if verb == kind} for kind in ("define", "undef")))


class Reached(NamedTuple):
    system_headers: set[str]
    macros: Macros


@functools.lru_cache(maxsize=None)
def scan(path: str) -> tuple[list[str], Macros]:
    text = read_text(path)
    return INCLUDE.findall(text), Macros.of(text)


@functools.lru_cache(maxsize=None)
def reached(run: Run, command: Command) -> Reached:
    searched = [os.path.abspath(word[2:]) + "/" for word in command.arguments if word.startswith("-I")]
    folders = [folder for folder in searched if folder.startswith(run.own_folders)]
    result = Reached(set(), Macros(set(), set()))
    # The list grows as the loop goes through it.
    files = [os.path.abspath(command.source)]
    for path in files:
        names, macros = scan(path) if os.path.isfile(path) else ([], Macros.of(""))
        result.macros.defined.update(macros.defined)
        result.macros.undefined.update(macros.undefined)
        for name in names:
            places = (os.path.join(folder, name) for folder in [os.path.dirname(path), *folders])
            found = next(map(os.path.normpath, filter(os.path.isfile, places)), None)
            if found is None:
                result.system_headers.add(name)
            elif found not in files:
                files.append(found)
    return result
