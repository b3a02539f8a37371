"""Time our builds against upstream's, with the same compilers and jobs."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import take_turns
from take_turns import Cost, Task

REPOSITORY = Path(__file__).resolve().parents[2]
HOST_PATCH = REPOSITORY / "ci/patches/ranks-share-a-gpu.patch"


@dataclass(frozen=True)
class Row:
    """One of our builds, and the most that it may cost as a share of another row."""

    arguments: tuple[str, ...]
    # Its rough wall time as a share of make's, which sets the length of its turns.
    weight: float
    baseline: str = "make"
    cpu_limit: float = math.inf
    wall_limit: float = math.inf
    # For the longest chain of jobs, as a share of the baseline's CPU time.
    chain_limit: float = math.inf
    # Rows are cold unless they start from another's cache.
    cache_of: str | None = None
    # It builds what ci/tools/alter.sh makes of the source.
    is_altered: bool = False
    # It has a patch to host code, and takes device code from NVIDIA's library.
    has_donor: bool = False
    # It has one more patch, which adds a line after this one of this file.
    adds_after: tuple[str, str] | None = None


DEFAULT, LLM = "--kernels=default", "--kernels=llm"
THREE_ARCHS, ALL_ARCHS = "--arch=80,100", "--arch=all"
# What `cargo nccl trace` finds for Transformers' Trainer.
TRAINER = "--kernels=all_reduce:sum:i32,f32 all_gather broadcast"
INIT, COMM = ("src/init.cc", '#include "nccl.h"'), ("src/include/comm.h", "  uint64_t startMagic;")
OURS = {
    "make": Row(("--stock",), 1.0, baseline=""),
    "make-3-archs": Row(("--stock", THREE_ARCHS), 2.3, baseline=""),
    "all": Row(("--kernels=all",), 0.62, cpu_limit=0.65),
    "default": Row((DEFAULT,), 0.45, cpu_limit=0.46, chain_limit=0.013),
    "default-3-archs": Row((DEFAULT, THREE_ARCHS), 1.2, "make-3-archs", cpu_limit=0.46),
    "fast": Row((DEFAULT, "--fast-compile"), 0.25, cpu_limit=0.30),
    "llm": Row((LLM,), 0.15, cpu_limit=0.115, wall_limit=0.17),
    "llm-altered": Row((LLM,), 0.15, cpu_limit=0.18, is_altered=True),
    "trainer": Row((TRAINER,), 0.09, cpu_limit=0.07, wall_limit=0.13),
    "trainer-altered": Row((TRAINER,), 0.09, cpu_limit=0.09, is_altered=True),
    "smoke": Row(("--kernels=smoke",), 0.05, "cmake", 0.50),
    "donor": Row((), 0.06, cpu_limit=0.07, has_donor=True),
    "donor-all-archs": Row((ALL_ARCHS,), 0.2, has_donor=True),
    "donor-init": Row((), 0.06, has_donor=True, adds_after=INIT),
    "donor-field": Row((), 0.08, "donor-init", 1.5, has_donor=True, adds_after=COMM),
    "donor-again": Row(
        (ALL_ARCHS,), 1, cpu_limit=0.02, cache_of="donor-all-archs", has_donor=True, adds_after=INIT
    ),
    "llm-plus": Row((f"{LLM} all_reduce:max:i64",), 1, "llm", 0.25, cache_of="llm"),
    "hit": Row((DEFAULT,), 1, "default", cache_of="default"),
}
CMAKE_WEIGHT = 0.25
# Limits in CPU seconds, wall seconds and MiB.
FIXED_LIMITS = {
    "hit": (math.inf, 0.5, math.inf),
    "edit": (5.0, math.inf, math.inf),
    "trace-log": (math.inf, 10.0, 50 * 10**6 / 2**20),
}
ROWS = [*OURS, "cmake", "edit", "trace-log"]
EDITS = 5
LOGGED_CALL = (
    "[rank3]: node1:41:41 [0] NCCL INFO AllReduce: opCount 5 sendbuff 0x7f00 recvbuff 0x7f00 count 12 "
    "datatype 9 op 0 root 0 comm 0x3f [nranks=2] stream 0x46\n"
)


def run_alone(task: Task) -> Cost:
    take_turns.run([task])
    return sys.exit(task.failure) if task.failure else task.cost


def measure(command: list[str], folder: Path) -> Cost:
    return run_alone(Task(command, folder / "bench.log"))


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.out: Path = args.out.resolve()
        self.out.mkdir(parents=True, exist_ok=True)
        self.jobs = str(args.jobs)
        self.arch: str = args.arch
        self.cli = str((args.cargo_nccl or self.build_cli()).resolve())
        self.archive = args.archive or self.ask("vendor", str(REPOSITORY / "vendor"))["path"]
        self.altered: Path | None = args.altered
        self.donor: Path = args.donor.resolve()
        self.patch: Path = args.patch.resolve()
        plan = self.ask("plan", f"--arch={self.arch}", "--stock")
        self.cxx = plan["cxx"]
        self.cuda = self.toolkit_for_upstream(Path(plan["nvcc"]).parents[1])
        print(f"CUDA {plan['cuda_version']}, {plan['host_compiler']}, sm_{self.arch}, -j{self.jobs}")

    @staticmethod
    def build_cli() -> Path:
        subprocess.run(
            ["cargo", "build", "-q", "--release", "-p", "cargo-nccl"], cwd=REPOSITORY, check=True
        )
        return REPOSITORY / "target/release/cargo-nccl"

    def ask(self, *arguments: str) -> dict[str, str]:
        answer: dict[str, str] = json.loads(
            subprocess.check_output([self.cli, *arguments, "--json", "--quiet"])
        )
        return answer

    def toolkit_for_upstream(self, root: Path) -> Path:
        """Upstream needs lib64 and libcudart.so, which pip's toolkit lacks. Links add them."""
        if (root / "lib64").exists():
            return root
        shadow = self.out / "cuda"
        shutil.rmtree(shadow, ignore_errors=True)
        shutil.copytree(root / "bin", shadow / "bin")
        shutil.copytree(root / "lib", shadow / "lib64", copy_function=os.symlink)
        for name in ("include", "nvvm"):
            (shadow / name).symlink_to(root / name)
        (shadow / "lib64/libcudart.so").unlink(missing_ok=True)
        (shadow / "lib64/libcudart.so").symlink_to(next((root / "lib").glob("libcudart.so.*")))
        return shadow

    def unpack(self, folder: Path) -> Path:
        source = folder / "source"
        source.mkdir()
        subprocess.run(["tar", "xf", self.archive, "--strip-components=1", "-C", source], check=True)
        return source

    def altered_source(self) -> Path:
        if not self.altered:
            self.altered = self.unpack(self.fresh_folder("altered"))
            installed = REPOSITORY / "target/test-tools/clang-tools/bin"
            formatter = shutil.which("clang-format", path=installed) or "clang-format"
            subprocess.run([REPOSITORY / "ci/tools/alter.sh", self.altered, formatter], check=True)
        return self.altered.resolve()

    def edit(self, folder: Path) -> Cost:
        """The slowest rebuild after an edit to one host file, but for the first."""
        source = self.unpack(folder)
        command = [self.cli, "build", f"--arch={self.arch}", "--kernels=smoke", f"--source-dir={source}"]
        command += [f"--prefix={folder}", f"--cache={folder}.cache", f"--jobs={self.jobs}"]
        costs = []
        for number in range(EDITS + 1):
            costs.append(measure(command, folder))
            with (source / "src/channel.cc").open("a") as file:
                file.write(f"int edit{number};\n")
        # The first edit takes the file out of its group, which is then compiled again.
        return max(costs[2:], key=lambda cost: cost.cpu)

    def trace_log(self, folder: Path) -> Cost:
        """Read a log of 1 GB in which every line is a call."""
        log = folder / "calls.log"
        with log.open("w") as file:
            for _ in range(10**5 // len(LOGGED_CALL) + 1):
                file.write(LOGGED_CALL * 10**4)
        cost = measure([self.cli, "trace", f"--log={log}"], folder)
        log.unlink()
        return cost

    def upstream_cmake(self, folder: Path) -> list[str]:
        source = self.unpack(folder)
        doctor = subprocess.run([self.cli, "doctor", "--json", "-q"], capture_output=True)
        tools = {c["subject"]: c["detail"] for c in json.loads(doctor.stdout)["checks"]}
        builder = tools["Ninja or Make"]
        definitions = {
            "CMAKE_MAKE_PROGRAM": builder,
            "CMAKE_CUDA_COMPILER": f"{self.cuda}/bin/nvcc",
            "CMAKE_CUDA_ARCHITECTURES": f"{self.arch}-real",
            "CMAKE_CXX_COMPILER": self.cxx,
            "CMAKE_CUDA_HOST_COMPILER": self.cxx,
            "ONLY_FUNCS": "AllReduce Sum f32 * *",
        }
        generator = "Ninja" if builder.endswith("ninja") else "Unix Makefiles"
        configure = [tools["CMake"], "-S", str(source), "-B", str(folder), "-G", generator]
        configure += [f"-D{key}={value}" for key, value in definitions.items()]
        build = [tools["CMake"], "--build", str(folder), "-j", self.jobs]
        return ["sh", "-c", f"{shlex.join(configure)} && {shlex.join(build)}"]

    def fresh_folder(self, name: str) -> Path:
        for old in (self.out / name, self.out / f"{name}.cache"):
            shutil.rmtree(old, ignore_errors=True)
        (self.out / name).mkdir()
        return self.out / name

    def build(self, name: str) -> Task:
        folder = self.fresh_folder(name)
        if name == "cmake":
            return Task(self.upstream_cmake(folder), folder / "bench.log", CMAKE_WEIGHT)
        row = OURS[name]
        # With the static library, since upstream always builds it.
        command = [self.cli, "build", "--static", f"--arch={self.arch}", *row.arguments]
        source = (
            f"--source-dir={self.altered_source()}" if row.is_altered else f"--archive={self.archive}"
        )
        command += [source, f"--jobs={self.jobs}", f"--prefix={folder}"]
        if row.has_donor:
            command += [f"--kernels-from={self.donor}", f"--patches={self.patch}"]
        if row.adds_after:
            file, line = row.adds_after
            patch = folder / "added.patch"
            patch.write_text(f"--- a/{file}\n+++ b/{file}\n@@ -1 +1,2 @@\n {line}\n+int siteValue;\n")
            command += [f"--patches={patch}"]
        command += [f"--cache={self.out}/{row.cache_of or name}.cache"]
        return Task(command, folder / "bench.log", row.weight)

    def chain_and_limit(self, name: str, cost: Cost) -> tuple[float, float]:
        """From a build's log: its longest chain of jobs, and its work on the collectives alone."""
        log = "".join(path.read_text() for path in self.out.glob(f"{name}.cache/*/work/*/logs/*.log"))
        chain = re.search(r"longest chain: ([\d.]+).*all jobs: ([\d.]+)", log, re.DOTALL)
        if not chain:
            return math.nan, math.nan
        jobs = [(float(cpu), job) for cpu, job in re.findall(r"^([\d.]+)\t\d+\t(.*)", log, re.MULTILINE)]
        # All that is not a job counts as part of the chain: configuring, installing and the like.
        outside_jobs = cost.cpu - float(chain[2])
        # The table has no function, and so shows what a unit costs by itself.
        cubins = [(cpu, job) for cpu, job in jobs if job.endswith(".cubin")]
        empty = min((cpu for cpu, job in cubins if "device_table" in job), default=0)
        return float(chain[1]) + outside_jobs, sum(cpu - empty for cpu, _ in cubins)

    def report(self, name: str, costs: dict[str, Cost], chain: float, limit: float) -> bool:
        """Prints a row of the table, and returns whether it is within its limits."""
        cost, row, cells = costs[name], OURS.get(name), ["", "", "", ""]
        if row and row.baseline in costs:
            base = costs[row.baseline]
            shares = [cost.cpu / base.cpu, cost.wall / base.wall, chain / base.cpu, limit / base.cpu]
            cells = list(map(judged, shares, (row.cpu_limit, row.wall_limit, row.chain_limit, math.inf)))
        own = (round(cost.cpu, 1), round(cost.wall, 2), cost.process_mib)
        library = self.out / name / "lib/libnccl.so"
        size = f"{library.stat().st_size / 2**20:.2f}" if library.exists() else ""
        figures = map(judged, own, FIXED_LIMITS.get(name, (math.inf,) * 3))
        line = " | ".join([name, *figures, str(cost.total_mib or ""), size, *cells])
        print(f"| {line} |", flush=True)
        return "MISSED" not in line


def judged(value: float, limit: float) -> str:
    verdict = "" if limit == math.inf else f" ({'<=' if value <= limit else 'MISSED'} {limit:.3g})"
    return "" if math.isnan(value) else f"{value:.{3 if value < 10 else 5}g}{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} [all of them]")
    parser.add_argument("--arch", default="90")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--out", type=Path, default=REPOSITORY / "target/bench")
    parser.add_argument("--cargo-nccl", type=Path, help="a built cargo-nccl")
    parser.add_argument("--archive", type=os.path.abspath, help="another source than the vendored one")
    parser.add_argument("--altered", type=Path, help="a folder that ci/tools/alter.sh has worked on")
    wheel = REPOSITORY / "target/test-tools/nccl-wheel"
    parser.add_argument("--donor", type=Path, default=wheel, help="NVIDIA's library of that release")
    parser.add_argument("--patch", type=Path, default=HOST_PATCH, help="a change to host code")
    args = parser.parse_args()
    for name in args.rows:
        if name not in ROWS:
            parser.error(f"no row {name}")
    for variable in [name for name in os.environ if name.startswith("NCCL_SRC_")]:
        if "TOOLCHAIN" not in variable:
            del os.environ[variable]

    bench = Bench(args)
    names = args.rows or ROWS
    cold = [name for name in names if name == "cmake" or (name in OURS and not OURS[name].cache_of)]
    tasks = {name: bench.build(name) for name in cold}
    take_turns.run(list(tasks.values()))
    costs = {name: task.cost for name, task in tasks.items() if not task.failure}
    print("| Build | CPU s | Wall s | MiB, one process | MiB, all | .so MiB ", end="")
    print("| CPU share | Wall share | Chain share | Limit share |")
    print("|---" + "|--:" * 9 + "|")
    passed = [bench.report(name, costs, *bench.chain_and_limit(name, costs[name])) for name in costs]
    if len(costs) < len(tasks):
        sys.exit("\n".join(task.failure for task in tasks.values() if task.failure))
    # These are short, and run by themselves.
    for name in (name for name in names if name not in cold):
        if name in OURS:
            costs[name] = run_alone(bench.build(name))
        else:
            costs[name] = (bench.edit if name == "edit" else bench.trace_log)(bench.fresh_folder(name))
        passed.append(bench.report(name, costs, math.nan, math.nan))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
