"""Run one compiler command for Ninja or Make: launch.py COMPILER ARGUMENTS...

It adds the plan's flags, reuses the object if nothing that it was made from has changed, and
tells the engine what happened. It starts once per object, so it imports only what loads quickly.
"""

from __future__ import annotations

import os
import re
import signal
import sys

import processes
from commands import Command
from exchange import Run
from objects import Inputs, Objects

TRACED_FILE = re.compile(r"(?:-l\S+ \(|\()?((?:/|\.\./)[^()]*)(?:\).*|\(.*\))?")


def execute(run: Run, command: Command, arguments: list[str]) -> tuple[bool, str]:
    """Whether the command succeeded, and what it printed."""
    with processes.job_slot(run):
        if run.has_failed():
            return False, ""
        succeeded, said, seconds, peak_mib = processes.run(arguments, command.environment())
    run.append("jobs.tsv", f"{seconds:.2f}\t{peak_mib}\t{os.path.basename(command.output)}\n")
    return succeeded, said


def report(run: Run, succeeded: bool, said: str) -> int:
    print(said, end="")
    if not succeeded and said:
        run.fail(said)
    return 0 if succeeded else 1


def make_object(run: Run, command: Command) -> int:
    inputs = Inputs(run)
    objects = Objects(run, command, inputs)
    name = os.path.basename(command.source or command.output)
    read = objects.restore()
    if read is not None:
        print(f"[nccl-src] reused {name}")
    elif command.is_nvcc and run.value("host_only"):
        run.append("deferred", f"{name}\n")
        return 1
    else:
        dependencies = f"{command.output}.read"
        succeeded, said = execute(run, command, command.to_run(dependencies))
        if report(run, succeeded, said) != 0:
            return 1
        read = command.files_read(dependencies)
        objects.store(read)
        print(f"[nccl-src] compiled {name}")
    command.write_dependency_file()
    run.record("nvcc" if command.is_nvcc else "cxx", command.arguments, read)
    return 0


def link(run: Run, command: Command) -> int:
    succeeded, said = execute(run, command, [*command.arguments, "-Wl,--trace"])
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


def main() -> int:
    run = Run(os.environ["NCCL_SRC_JOB"])
    command = Command(run, sys.argv[1], sys.argv[2:])
    if command.kind == "scan":
        # Every build starts in an empty folder, so make has no use for the answer.
        print(f"unit.o: {command.source}")
        return 0
    if command.kind == "other":
        os.execv(command.arguments[0], command.arguments)
    processes.stop_with_owner(run)
    return link(run, command) if command.kind == "link" else make_object(run, command)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"error: {error}")
    finally:
        # Python drops its handlers as it shuts down, and a late alarm would then kill it.
        signal.setitimer(signal.ITIMER_REAL, 0)
