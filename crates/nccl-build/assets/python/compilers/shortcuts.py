"""Flags that spare a compiler some parsing, and do not change what the source means.

A compile that fails with them runs again without, so they never cause an error.
"""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import includes, processes
from .commands import Command, without_dependency_flags
from .exchange import Run, read_text, write_atomically
from .objects import Inputs, Objects, sha256

# NCCL defines these as nothing where CUDA has not, and to g++ CUDA's mean nothing too.
HARMLESS_MACROS = {"__host__", "__device__"}
# libstdc++'s include guards for <functional> and for Bessel functions, which cuda_runtime.h brings in.
UNUSED_HEADERS = ["-D_GLIBCXX_FUNCTIONAL", "-D_GLIBCXX_BITS_SPECFUN_H"]


class Shortcut(NamedTuple):
    flags: list[str]
    # Files that decide the object, and that the compiler then does not list.
    read: list[str]


def assets(run: Run) -> str:
    return os.path.relpath(f"{run.tree}/build/glue/compilers")


def header_text(run: Run) -> str:
    return read_text(f"{assets(run)}/precompiled.cc")


def can_use_precompiled(run: Run, command: Command) -> bool:
    # A forced header must come first.
    is_forced = any(word.startswith(("-include", "-imacros")) for word in command.arguments)
    if command.is_nvcc or is_forced or not run.value("precompiled_header"):
        return False
    text, reached = header_text(run), includes.reached(run, command)
    return (
        set(re.findall(r"^#include <(.+)>", text, re.MULTILINE)) <= reached.system_headers
        and includes.Macros.of(text).undefined <= reached.macros.undefined
    )


def reuse_or_run(run: Run, command: Command) -> list[str]:
    """The files that it read, or none if it failed."""
    objects = Objects(run, command, Inputs(run))
    read = objects.restore()
    if read is None and processes.execute(run, command, command.to_run([]))[0]:
        read = command.files_read()
        objects.store(read)
    return read or []


def precompile(run: Run, command: Command) -> str:
    """Makes the header for this command's flags, once a run. Returns the name to include it by."""
    given = without_dependency_flags(command.given)
    flags = [
        word
        for before, word in zip(["", *given], given)
        if "-o" not in (before, word) and command.relative(word) != command.source
    ]
    # One header serves every level of optimisation but none.
    flags = [re.sub(r"^-O[123]$", "-O3", word) for word in flags if word != "-Wno-maybe-uninitialized"]
    identity = os.fsencode("\0".join(map(command.relative, flags)))
    name = os.path.relpath(f"{run.tree}/build/precompiled-{sha256(identity)[:12]}")
    with open(f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(f"{name}.inputs"):
            flags += ["-x", "c++-header", f"{assets(run)}/precompiled.cc"]
            # g++ reads this text if it finds that it cannot use the precompiled form.
            write_atomically(name, os.fsencode(header_text(run)))
            # The second lists the macros that the headers ask about.
            outputs = [["-o", f"{name}.gch"], ["-E", "-P", "-dU", "-o", f"{name}.macros"]]
            read = [reuse_or_run(run, Command(run, command.program, flags + end)) for end in outputs]
            write_atomically(f"{name}.inputs", os.fsencode("\0".join(read[0] if all(read) else [])))
    return name


def with_precompiled(run: Run, command: Command) -> Iterator[Shortcut]:
    name = precompile(run, command)
    read = read_text(f"{name}.inputs")
    if not read:
        return
    asked = includes.Macros.of(read_text(f"{name}.macros"))
    own = includes.reached(run, command).macros
    # A macro such as CUDA_API_PER_THREAD_DEFAULT_STREAM would come too late for the headers.
    too_late = own.defined & asked.undefined | own.undefined & asked.defined
    if too_late <= HARMLESS_MACROS | includes.Macros.of(header_text(run)).undefined:
        yield Shortcut(["-include", name], read.split("\0"))


def for_device_unit(run: Run, has_atomics: bool) -> list[str]:
    flags = [*UNUSED_HEADERS, "-DNCCL_SRC_BARE_HOST_PASS"]
    flags += ["-Xcompiler=-ftrack-macro-expansion=0"] if run.value("gcc") else []
    return flags if has_atomics else [*flags, f"-I{assets(run)}/fewer-headers"]


def to_try(run: Run, command: Command) -> Iterator[Shortcut]:
    if command.shortcut:
        yield Shortcut(command.shortcut, [])
    elif command.kind == "compile" and can_use_precompiled(run, command):
        yield from with_precompiled(run, command)
    yield Shortcut([], [])
