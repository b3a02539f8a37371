"""Run a build's steps side by side, the longest first."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Callable, NamedTuple

from compilers import actions, processes, shortcuts
from compilers.commands import Command
from compilers.exchange import Run
from compilers.objects import Inputs

from . import costs


class Step(NamedTuple):
    output: str
    arguments: list[str]
    seconds: float
    # The outputs of other steps.
    needs: Sequence[str] = ()
    action: Callable[[Run, Command], bool] = actions.carry_out
    # Flags that save time, and without which it runs again if it fails.
    shortcut: Sequence[str] = ()
    # It starts first, since it is the most likely to fail.
    is_urgent: bool = False


class Chain(NamedTuple):
    """Steps of which each had to wait for the one before."""

    cpu_seconds: float
    outputs: tuple[str, ...]


def make_object(run: Run, command: Command) -> bool:
    return actions.make_object(run, command, Inputs(run))


def precompile(run: Run, command: Command) -> bool:
    shortcuts.precompile(run, command)
    return True


def left_to_do(run: Run, steps: list[Step]) -> tuple[list[Step], dict[str, Command]]:
    """Reuses what it can. In one process, each header is hashed once and not for each object."""
    inputs = Inputs(run)
    left: list[Step] = []
    header = Step("the precompiled header", [], costs.PRECOMPILE_SECONDS, action=precompile)
    commands = {
        step.output: Command(run, step.arguments[0], step.arguments[1:], step.shortcut) for step in steps
    }
    for step in steps:
        os.makedirs(os.path.dirname(step.output) or ".", exist_ok=True)
        command = commands[step.output]
        if command.kind == "compile":
            if actions.reuse(run, command, inputs):
                continue
            step = step._replace(action=make_object)
            # As a step of its own, it keeps no other job waiting in a slot.
            if shortcuts.can_use_precompiled(run, command):
                commands.setdefault(header.output, command)
                step = step._replace(needs=[header.output])
        left.append(step)
    return [header, *left] if header.output in commands else left, commands


def most_pressing_first(steps: list[Step]) -> list[Step]:
    after = {step.output: 0.0 for step in steps}
    for step in reversed(steps):
        for name in filter(after.__contains__, step.needs):
            after[name] = max(after[name], step.seconds + after[step.output])
    return sorted(steps, key=lambda step: (not step.is_urgent, -step.seconds - after[step.output]))


def start(run: Run, step: Step, command: Command) -> int:
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        sys.exit(processes.while_owner_lives(run, lambda: step.action(run, command)))
    return child


def carry_out(run: Run, steps: list[Step]) -> bool:
    left, commands = left_to_do(run, steps)
    waiting = most_pressing_first(left)
    unfinished = {step.output for step in waiting}
    total, done = sum(step.seconds for step in waiting), 0.0
    running: dict[int, Step] = {}
    chains: dict[str, Chain] = {}
    has_failed = False
    while running or (waiting and not has_failed):
        ready = [] if has_failed else [step for step in waiting if unfinished.isdisjoint(step.needs)]
        for step in ready[: int(run.value("jobs")) - len(running)]:
            waiting.remove(step)
            running[start(run, step, commands[step.output])] = step
        child, status, usage = os.wait4(-1, 0)
        step = running.pop(child)
        has_failed |= status != 0
        if os.WIFSIGNALED(status):
            print(f"error: the job for {step.output} died due to signal {os.WTERMSIG(status)}")
        unfinished.remove(step.output)
        before = max((chains[name] for name in step.needs if name in chains), default=Chain(0, ()))
        cpu_seconds = before.cpu_seconds + usage.ru_utime + usage.ru_stime
        chains[step.output] = Chain(cpu_seconds, (*before.outputs, step.output))
        done += step.seconds
        print(f"[nccl-src] done {done / total:.4f}", flush=True)
    longest, used = max(chains.values()), os.times()
    print(f"[nccl-src] all jobs: {used.children_user + used.children_system:.1f} CPU s")
    print(f"[nccl-src] longest chain: {longest.cpu_seconds:.1f} CPU s, {', '.join(longest.outputs)}")
    return not has_failed
