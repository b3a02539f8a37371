"""Carry out a command: reuse its object or run it, and tell the engine what happened."""

from __future__ import annotations

import os
import re

from . import processes, shortcuts
from .commands import Command
from .exchange import Run
from .objects import Inputs, Objects

TRACED_FILE = re.compile(r"(?:-l\S+ \(|\()?((?:/|\.\./)[^()]*)(?:\).*|\(.*\))?")


def report(run: Run, succeeded: bool, said: str) -> bool:
    print(said, end="")
    if not succeeded and said:
        run.fail(said)
    return succeeded


def announce(run: Run, command: Command, verb: str, read: list[str]) -> None:
    print(f"[nccl-src] {verb} {os.path.basename(command.source or command.output)}")
    command.write_dependency_file()
    run.record("nvcc" if command.is_nvcc else "cxx", command.arguments, read)


def reuse(run: Run, command: Command, inputs: Inputs) -> bool:
    read = Objects(run, command, inputs).restore()
    if read is not None:
        announce(run, command, "reused", read)
    return read is not None


def make_object(run: Run, command: Command, inputs: Inputs) -> bool:
    if command.is_nvcc and run.value("host_only"):
        run.append("deferred", f"{os.path.basename(command.source or command.output)}\n")
        return False
    for shortcut in shortcuts.to_try(run, command):
        succeeded, said = processes.execute(run, command, command.to_run(shortcut.flags))
        if succeeded:
            read = [*shortcut.read, *command.files_read()]
            Objects(run, command, inputs).store(read)
            announce(run, command, "compiled", read)
            break
    return report(run, succeeded, said)


def link(run: Run, command: Command) -> bool:
    succeeded, said = processes.execute(run, command, [*command.arguments, "-Wl,--trace"])
    inputs = Inputs(run)
    complaints = ""
    for line in said.splitlines():
        traced = TRACED_FILE.fullmatch(line)
        if traced and os.path.isfile(traced[1]):
            inputs.digest_after_use(traced[1])
        elif not os.path.isfile(line):
            complaints += line + "\n"
    inputs.save()
    run.record("link", command.arguments, [])
    return report(run, succeeded, complaints)


def carry_out(run: Run, command: Command) -> bool:
    if command.kind == "other":
        return report(run, *processes.execute(run, command, command.arguments))
    if command.kind == "link":
        return link(run, command)
    inputs = Inputs(run)
    return reuse(run, command, inputs) or make_object(run, command, inputs)
