"""Run a compiler in a job slot, and stop it when the build's owner dies."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .commands import Command
from .exchange import Run

POLL_SECONDS = 0.2


def try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def children_of(parent: int) -> list[int]:
    children = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == parent:
                    children.append(int(entry))
        except (OSError, IndexError):
            continue  # It ended while we looked.
    return children


def kill_descendants(parent: int) -> None:
    """nvcc passes no signal on, and under Make we share the user's process group."""
    for child in children_of(parent):
        try:
            os.kill(child, signal.SIGSTOP)  # So that it starts nothing new.
            kill_descendants(child)
            os.kill(child, signal.SIGKILL)
        except ProcessLookupError:
            continue


def stop(*_: object) -> None:
    kill_descendants(os.getpid())
    sys.exit(130)


def while_owner_lives(run: Run, work: Callable[[], bool]) -> int:
    """Does the work, and returns an exit status. The owner holds a lock for as long as it lives."""
    owner = os.open(run.path("owner"), os.O_RDONLY)

    def check(*_: object) -> None:
        if try_lock(owner, fcntl.LOCK_SH):
            stop()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, POLL_SECONDS, POLL_SECONDS)
    try:
        check()
        return 0 if work() else 1
    except OSError as error:
        print(f"error: {error}")
        return 1
    finally:
        # Python drops its handlers as it shuts down, and a late alarm would then kill it.
        signal.setitimer(signal.ITIMER_REAL, 0)


def wait_for_slot(pipe: int, free_slot: int) -> bytes:
    """Return a jobserver token, or b"" for the one slot that the build always has."""
    while not try_lock(free_slot, fcntl.LOCK_EX):
        try:
            return os.read(pipe, 1)
        except BlockingIOError:
            select.select([pipe], [], [], POLL_SECONDS / 4)
    return b""


@contextmanager
def job_slot(run: Run) -> Iterator[None]:
    if not run.value("jobserver"):
        yield
        return
    pipe = os.open(run.value("jobserver"), os.O_RDWR | os.O_NONBLOCK)
    free_slot = os.open(run.path("free-slot"), os.O_RDONLY | os.O_CREAT, 0o600)
    token = wait_for_slot(pipe, free_slot)
    try:
        yield
    finally:
        os.write(pipe, token)
        os.close(pipe)
        os.close(free_slot)


def spawn(command: list[str], environment: dict[str, str]) -> tuple[bool, str, float, int]:
    """Whether it succeeded, what it printed, its CPU seconds and its peak memory in MiB."""
    # Not a pipe: a compiler cache may start a server that keeps it open.
    with open(f"{environment['NCCL_SRC_JOB']}/said-{os.getpid()}", "w+b") as output:
        redirects = [(os.POSIX_SPAWN_DUP2, output.fileno(), stream) for stream in (1, 2)]
        child = os.posix_spawn(
            command[0], command, environment, file_actions=redirects, setsigdef=[signal.SIGPIPE]
        )
        _, status, usage = os.wait4(child, 0)
        output.seek(0)
        said = output.read().decode(errors="replace")
    if os.WIFSIGNALED(status):
        said += f"error: {command[0]} died due to signal {os.WTERMSIG(status)}\n"
    elif status != 0 and not said:
        said = f"error: {command[0]} ended with status {os.WEXITSTATUS(status)}\n"
    return status == 0, said, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024


def execute(run: Run, command: Command, arguments: list[str]) -> tuple[bool, str]:
    """Whether the command succeeded, and what it printed."""
    with job_slot(run):
        if run.has_failed():
            return False, ""
        succeeded, said, seconds, peak_mib = spawn(arguments, command.environment())
    name = os.path.relpath(command.output, f"{run.tree}/build") if command.output else command.program
    run.append("jobs.tsv", f"{seconds:.2f}\t{peak_mib}\t{name}\n")
    return succeeded, said
