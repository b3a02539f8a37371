"""Holds a report of `cargo nccl verify --json --against` to more than verify itself does."""

from __future__ import annotations

import json
import sys
from pathlib import Path

TRANSPORTS = ("P2P", "SHM", "NET/Socket")


def main() -> None:
    report = json.loads(Path(sys.argv[1]).read_text())
    ran, points = report["ran"], (report["speed"] or {}).get("points", [])
    problems = [f"{run['name']}: {run['reason']}" for run in report["runs"] if run["status"] == "failed"]
    for name in TRANSPORTS:
        if not any(seen.startswith(name) for seen in ran["transports"]):
            problems.append(f"the log shows no {name}")
    if not ran["symmetric_kernels"] or not any(point["windows"] for point in points):
        problems.append("no symmetric kernel was checked and timed")
    problems += [f"slower: {point}" for point in points if point["slower"]]
    counts = {kind: sum(run[kind] for run in report["runs"]) for kind in ("right", "refused")}
    print(counts, ran, f"{len(points)} sizes timed", *problems, sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
