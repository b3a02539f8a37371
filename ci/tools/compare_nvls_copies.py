"""Check the copies in a build's NVLS functions on a Hopper GPU, and time them against another build's.

usage: compare_nvls_copies.py PREFIX [BASELINE_PREFIX]

Each prefix needs a static library with every NVLS function. Needs nvcc on PATH, and NCCL's
archive in vendor/.
"""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

TOOLS = Path(__file__).resolve().parent
ROUNDS = 3

if TYPE_CHECKING:
    Times = dict[tuple[str, ...], float]


def link(prefix: Path, source: Path, program: Path) -> Path:
    cuda = Path(shutil.which("nvcc") or sys.exit("nvcc is not on PATH")).resolve().parents[1]
    includes = [source / "src/include/plugin", *(f / "include" for f in (source / "src", prefix, cuda))]
    command = ["c++", "-std=c++17", "-O2", "-DNCCL_OS_LINUX", *(f"-I{folder}" for folder in includes)]
    command += [str(TOOLS / "nvls_copies.cc"), str(prefix / "lib/libnccl_static.a"), "-o", str(program)]
    command += [f"-L{cuda}/lib", f"-L{cuda}/lib64", "-lcudart_static", "-lpthread", "-lrt", "-ldl"]
    subprocess.run(command, check=True)
    return program


def run(program: Path) -> Times:
    result = subprocess.run([program], stdout=subprocess.PIPE, text=True, timeout=120)
    rows = [line.split() for line in result.stdout.splitlines()]
    if result.returncode != 0 or not rows:
        wrong = "".join(" ".join(row) + "\n" for row in rows if row[-1] != "right")
        sys.exit(f"{wrong}{program.name} failed after {len(rows)} cases")
    return {tuple(row[:4]): float(row[4]) for row in rows}


def medians(runs: tuple[Times, ...]) -> Times:
    return {case: statistics.median(times[case] for times in runs) for case in runs[0]}


def report(ours: Times, baseline: Times) -> None:
    print("Time as a share of the baseline's, over all functions: mean (worst)")
    peer_counts, sizes = (list(dict.fromkeys(case[column] for case in ours)) for column in (2, 3))
    print("| Peers |", " | ".join(sizes), "|")
    for peers in peer_counts:
        cells = []
        for size in sizes:
            shares = [ours[case] / baseline[case] for case in ours if case[2:] == (peers, size)]
            cells.append(f"{statistics.geometric_mean(shares):.2f} ({max(shares):.2f})")
        print(f"| {peers} |", " | ".join(cells), "|")
    for case in sorted(ours, key=lambda case: baseline[case] / ours[case])[:5]:
        print(*case, f"takes {ours[case]} us against {baseline[case]}")


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    archive = next((TOOLS.parents[1] / "vendor").glob("nccl-2.29.7-*.tar.gz"), None)
    if archive is None:
        sys.exit("NCCL 2.29.7's archive is not in vendor/; run ci/setup")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["tar", "xf", archive, "--strip-components=1", "-C", folder], check=True)
        prefixes = dict(zip(("ours", "baseline"), map(Path, sys.argv[1:])))
        programs = [link(prefix, folder, folder / role) for role, prefix in prefixes.items()]
        # In turns, so that a change in the GPU's clock touches both.
        rounds = [list(map(run, programs)) for _ in range(ROUNDS if len(programs) > 1 else 1)]
    times = list(map(medians, zip(*rounds)))
    print(f"{len(times[0])} cases copy the right bytes")
    if len(times) > 1:
        report(*times)


if __name__ == "__main__":
    main()
