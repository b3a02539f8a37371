"""Run one compiler command for NCCL's Makefile: launch.py COMPILER ARGUMENTS...

It starts once per object, so it imports only what loads quickly.
"""

from __future__ import annotations

import os
import sys

from compilers import actions, processes
from compilers.commands import Command
from compilers.exchange import Run


def main() -> int:
    run = Run(os.environ["NCCL_SRC_JOB"])
    command = Command(run, sys.argv[1], sys.argv[2:])
    if command.kind == "scan":
        # Every build starts in an empty folder, so make has no use for the answer.
        print(f"unit.o: {command.source}")
        return 0
    if command.kind == "other":
        os.execv(command.arguments[0], command.arguments)
    return processes.while_owner_lives(run, lambda: actions.carry_out(run, command))


if __name__ == "__main__":
    sys.exit(main())
