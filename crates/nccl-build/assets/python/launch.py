"""Run one compiler command for CMake: launch.py COMPILER ARGUMENTS...

Around the command it holds a job slot, hides the work tree's location, stops
when the build's owner dies, and seals the output with its hash. It starts once
per object file, so it imports only what loads quickly.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import select
import signal
import sys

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


def stop_with_owner(owner_path: str) -> None:
    """The owner holds a lock on this file for as long as it lives."""
    owner = os.open(owner_path, os.O_RDONLY)

    def check(*_: object) -> None:
        if try_lock(owner, fcntl.LOCK_SH):
            stop()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, POLL_SECONDS, POLL_SECONDS)
    check()


def wait_for_slot(pipe: int, free_slot_path: str) -> bytes:
    """Return a jobserver token, or b"" for the one slot that the build always has."""
    free_slot = os.open(free_slot_path, os.O_RDONLY | os.O_CREAT, 0o600)
    while not try_lock(free_slot, fcntl.LOCK_EX):
        try:
            return os.read(pipe, 1)
        except BlockingIOError:
            select.select([pipe], [], [], POLL_SECONDS / 4)
    return b""


def copy_to(folder: str, unit: str) -> str:
    """A unit is named after its text, so builds that share the copy agree on it."""
    os.makedirs(folder, exist_ok=True)
    copy = f"{folder}/{os.path.basename(unit)}"
    with open(unit, "rb") as original:
        text = original.read()
    if not os.path.exists(copy) or os.path.getsize(copy) != len(text):
        with open(f"{copy}.{os.getpid()}", "wb") as partial:
            partial.write(text)
        os.replace(partial.name, copy)
    return copy


def run(command: list[str], output: str, run_folder: str) -> int:
    child = os.posix_spawn(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    _, status, usage = os.wait4(child, 0)
    if os.WIFSIGNALED(status):
        print(f"error: {command[0]} died due to signal {os.WTERMSIG(status)}")
        return 1
    if os.WEXITSTATUS(status) != 0:
        return os.WEXITSTATUS(status)
    with open(output, "rb") as built, open(output + ".sha256", "w") as seal:
        seal.write(hashlib.sha256(built.read()).hexdigest())
    with open(f"{run_folder}/jobs.tsv", "a") as jobs:
        seconds = usage.ru_utime + usage.ru_stime
        jobs.write(f"{seconds:.2f}\t{usage.ru_maxrss // 1024}\t{os.path.basename(output)}\n")
    return 0


def main() -> int:
    tree = os.environ["NCCL_SRC_JOB_TREE"]
    run_folder = os.environ["NCCL_SRC_JOB_RUN"]
    stop_with_owner(f"{run_folder}/owner")

    # Relative paths keep the tree's location out of objects and compiler cache keys.
    relative = os.path.relpath(tree) + "/"
    arguments = [argument.replace(tree + "/", relative) for argument in sys.argv[2:]]
    # nvcc resolves its source's path, and sccache hashes that. Give it one outside the tree.
    units = os.environ.get("NCCL_SRC_JOB_UNITS")
    if units:
        arguments = [copy_to(units, a) if a.endswith(".cu") and a[0] != "-" else a for a in arguments]
    command = [sys.argv[1], *arguments]
    output = arguments[arguments.index("-o") + 1]
    if os.path.exists(output + ".sha256"):
        os.remove(output + ".sha256")
    compiler_cache = os.environ.get("NCCL_SRC_JOB_LAUNCHER")
    if compiler_cache and "-dlink" not in command:
        command.insert(0, compiler_cache)

    jobserver = os.environ.get("NCCL_SRC_JOB_SERVER")
    if not jobserver:
        return run(command, output, run_folder)
    pipe = os.open(jobserver, os.O_RDWR | os.O_NONBLOCK)
    token = wait_for_slot(pipe, f"{run_folder}/free-slot")
    try:
        return run(command, output, run_folder)
    finally:
        os.write(pipe, token)


if __name__ == "__main__":
    try:
        sys.exit(main())
    finally:
        # Python drops its handlers as it shuts down, and a late alarm would then kill it.
        signal.setitimer(signal.ITIMER_REAL, 0)
