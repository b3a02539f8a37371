"""Run commands in turns of a few seconds, so that a drift in the machine's speed touches all alike.

Each has the whole machine during its turn, and is stopped in between.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROUND_SECONDS = 20.0
POLL_SECONDS = 0.02


@dataclass
class Cost:
    cpu: float = 0.0
    wall: float = 0.0
    process_mib: int = 0
    total_mib: int = 0


def in_session(session: int) -> Iterator[list[bytes]]:
    """The fields of /proc/PID/stat, from the state on, for each process of a session."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        # It may end while we look.
        with contextlib.suppress(OSError, IndexError):
            fields = stat.read_bytes().rpartition(b")")[2].split()
            if int(fields[3]) == session:
                yield fields


def session_mib(session: int) -> int:
    return sum(int(fields[21]) for fields in in_session(session)) * os.sysconf("SC_PAGE_SIZE") >> 20


def signal_session(session: int, number: int) -> None:
    """Its compilers have a process group of their own. The build goes first, and starts no more."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(session, number)
    for group in {int(fields[2]) for fields in in_session(session)}:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)


class Task:
    """Turns are in proportion to `weight`. With its expected time there, all tasks end together."""

    def __init__(self, command: list[str], log: Path, weight: float = 1.0) -> None:
        self.cost = Cost()
        self.weight = weight
        self.has_ended = False
        self.failure = ""
        self._command = command
        self._log = log
        self._child: subprocess.Popen[bytes] | None = None

    def take_turn(self, seconds: float) -> None:
        started = time.monotonic()
        if self._child is None:
            with self._log.open("ab") as output:
                self._child = subprocess.Popen(
                    self._command,
                    stdout=output,
                    stderr=output,
                    cwd=self._log.parent,
                    start_new_session=True,
                )
        signal_session(self._child.pid, signal.SIGCONT)
        while not self.has_ended and time.monotonic() < started + seconds:
            time.sleep(POLL_SECONDS)
            ended, status, usage = os.wait4(self._child.pid, os.WNOHANG)
            self.has_ended = ended != 0
        self.cost.wall += time.monotonic() - started
        if not self.has_ended:
            signal_session(self._child.pid, signal.SIGSTOP)
            self.cost.total_mib = max(self.cost.total_mib, session_mib(self._child.pid))
        elif status == 0:
            self.cost.cpu = usage.ru_utime + usage.ru_stime
            self.cost.process_mib = usage.ru_maxrss >> 10
        else:
            said = self._log.read_text(errors="replace")[-3000:]
            self.failure = f"{said}\n{self._command[0]} failed; see {self._log}"

    def kill(self) -> None:
        if self._child and not self.has_ended:
            signal_session(self._child.pid, signal.SIGKILL)


def run(tasks: list[Task]) -> None:
    """A task that fails stops no other, whose hours would be lost."""
    total = sum(task.weight for task in tasks)
    try:
        while waiting := [task for task in tasks if not task.has_ended]:
            for task in waiting:
                task.take_turn(ROUND_SECONDS * task.weight / total)
    finally:
        for task in tasks:
            task.kill()
