"""Build NCCL from what its CMake port declares. It runs in the build folder, after CMake."""

from __future__ import annotations

import os
import sys

from compilers import processes
from compilers.exchange import Run
from port import schedule, steps
from port.generated import UnknownOutputError


def main() -> int:
    run = Run(os.environ["NCCL_SRC_JOB"])
    try:
        listed = steps.Planner(run).steps()
    except UnknownOutputError as error:
        sys.exit(f"nccl-src error: NCCL's generated device code cannot be used: {error}")
    return processes.while_owner_lives(run, lambda: schedule.carry_out(run, listed))


if __name__ == "__main__":
    sys.exit(main())
