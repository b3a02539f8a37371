"""Time our builds beside upstream's, one after another, with the same compilers and jobs."""

from __future__ import annotations

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Row:
    """One of our builds, and the most that it may cost as a share of another row."""

    arguments: tuple[str, ...]
    baseline: str
    cpu_limit: float | None
    wall_limit: float | None = None
    # Rows are cold unless they start from another's cache.
    cache_of: str | None = None


OURS = {
    "all": Row(("--kernels=all",), "make", 0.80, 0.85),
    "default": Row(("--kernels=default",), "make", 0.50, 0.55),
    "llm": Row(("--kernels=llm",), "make", 0.15, 0.25),
    "fast": Row(("--kernels=default", "--fast-compile"), "make", 0.25),
    "llm-plus": Row(("--kernels=llm all_reduce:max:i64",), "llm", 0.25, cache_of="llm"),
    "hit": Row(("--kernels=default",), "default", None, cache_of="default"),
    "llm-3-archs": Row(("--kernels=llm", "--arch=80,100"), "llm", 3.0),
    "smoke": Row(("--kernels=smoke",), "cmake", 0.40),
}
# Tasks with a limit of their own, in CPU seconds, wall seconds and MiB.
TASKS = {"edit": (5.0, math.inf, math.inf), "trace-log": (math.inf, 10.0, 50 * 10**6 / 2**20)}
ROWS = ["make", "cmake", *OURS, *TASKS]
HIT_SECONDS = 0.5
LOGGED_CALL = (
    "[rank3]: node1:41:41 [0] NCCL INFO AllReduce: opCount 5 sendbuff 0x7f00 recvbuff 0x7f00 count 12 "
    "datatype 9 op 0 root 0 comm 0x3f [nranks=2] stream 0x46\n"
)


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    process_mib: int
    total_mib: int
    library_mib: float


def session_mib(session: int) -> int:
    pages = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_bytes().rpartition(b")")[2].split()
            pages += int(fields[21]) if int(fields[3]) == session else 0
        except (OSError, IndexError):
            continue  # It ended while we looked.
    return pages * os.sysconf("SC_PAGE_SIZE") >> 20


def measure(commands: list[list[str]], log: Path, library: Path) -> Cost:
    cpu, process_kib, samples = 0.0, 0, [0]
    started = time.monotonic()
    for command in commands:
        with log.open("ab") as output:
            child = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        ended = threading.Event()

        def sample(session: int = child.pid, ended: threading.Event = ended) -> None:
            while not ended.wait(1):
                samples.append(session_mib(session))

        threading.Thread(target=sample, daemon=True).start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            os.killpg(child.pid, 2)
            raise
        ended.set()
        if status != 0:
            sys.exit(f"{log.read_text(errors='replace')[-3000:]}\n{command[0]} failed; see {log}")
        cpu += usage.ru_utime + usage.ru_stime
        process_kib = max(process_kib, usage.ru_maxrss)
    wall = time.monotonic() - started
    return Cost(cpu, wall, process_kib >> 10, max(samples), library.stat().st_size / 2**20)


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.out: Path = args.out.resolve()
        self.out.mkdir(parents=True, exist_ok=True)
        self.jobs = str(args.jobs)
        self.arch: str = args.arch
        self.cli = str(args.cargo_nccl or self.build_cli())
        self.archive = self.ask("vendor", str(REPOSITORY / "vendor"))["path"]
        plan = self.ask("plan", f"--arch={self.arch}")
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

    def edit(self, folder: Path) -> Cost:
        """The second rebuild after an edit to one host file. The first takes it out of its group."""
        source = self.unpack(folder)
        command = [self.cli, "build", f"--arch={self.arch}", "--kernels=smoke", f"--source-dir={source}"]
        command += [f"--prefix={folder}", f"--cache={folder}.cache", f"--jobs={self.jobs}"]
        for number in range(3):
            cost = measure([command], folder / "bench.log", folder / "lib/libnccl.so")
            with (source / "src/channel.cc").open("a") as file:
                file.write(f"int edit{number};\n")
        return cost

    def trace_log(self, folder: Path) -> Cost:
        """Read a log of 1 GB in which every line is a call."""
        log = folder / "calls.log"
        with log.open("w") as file:
            for _ in range(10**5 // len(LOGGED_CALL) + 1):
                file.write(LOGGED_CALL * 10**4)
        cost = measure([[self.cli, "trace", f"--log={log}"]], folder / "bench.log", Path(os.devnull))
        log.unlink()
        return cost

    def upstream(self, name: str, folder: Path) -> list[list[str]]:
        source = self.unpack(folder)
        if name == "make":
            gencode = f"NVCC_GENCODE=-gencode=arch=compute_{self.arch},code=sm_{self.arch}"
            settings = [f"BUILDDIR={folder}", f"CUDA_HOME={self.cuda}", f"CXX={self.cxx}", gencode]
            return [["make", "-C", str(source), f"-j{self.jobs}", "src.build", *settings]]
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
        return [configure, [tools["CMake"], "--build", str(folder), "-j", self.jobs]]

    def run(self, name: str) -> Cost:
        folder = self.out / name
        for old in (folder, self.out / f"{name}.cache"):
            shutil.rmtree(old, ignore_errors=True)
        folder.mkdir()
        if name in TASKS:
            return self.edit(folder) if name == "edit" else self.trace_log(folder)
        if name in OURS:
            row = OURS[name]
            # With the static library, since upstream always builds it.
            command = [self.cli, "build", "--static", f"--arch={self.arch}", *row.arguments]
            command += [f"--archive={self.archive}", f"--jobs={self.jobs}", f"--prefix={folder}"]
            commands = [[*command, f"--cache={self.out}/{row.cache_of or name}.cache"]]
        else:
            commands = self.upstream(name, folder)
        return measure(commands, folder / "bench.log", folder / "lib/libnccl.so")


def share(value: float, baseline: float, limit: float | None) -> str:
    verdict = "" if limit is None else f" (<= {limit})" if value <= limit * baseline else " MISSED"
    return f"{value / baseline:.2f}{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)} [all of them]")
    parser.add_argument("--arch", default="90")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--out", type=Path, default=REPOSITORY / "target/bench")
    parser.add_argument("--cargo-nccl", type=Path, help="a built cargo-nccl")
    args = parser.parse_args()
    for name in args.rows:
        if name not in ROWS:
            parser.error(f"no row {name}")
    for variable in [name for name in os.environ if name.startswith("NCCL_SRC_")]:
        if "TOOLCHAIN" not in variable:
            del os.environ[variable]

    bench = Bench(args)
    print("| Build | CPU s | Wall s | Peak MiB, one process | Peak MiB, all | .so MiB | Share of |")
    print("|---|--:|--:|--:|--:|--:|---|")
    costs: dict[str, Cost] = {}
    missed = False
    for name in args.rows or ROWS:
        cost = costs[name] = bench.run(name)
        shares = ""
        if name in OURS and OURS[name].baseline in costs:
            row, base = OURS[name], costs[OURS[name].baseline]
            shares = f"{row.baseline}: CPU {share(cost.cpu, base.cpu, row.cpu_limit)}"
            shares += f", wall {share(cost.wall, base.wall, row.wall_limit)}"
        limits = TASKS.get(name, (math.inf, HIT_SECONDS if name == "hit" else math.inf, math.inf))
        if any(value > limit for value, limit in zip((cost.cpu, cost.wall, cost.process_mib), limits)):
            shares += f" MISSED {min(limits):.1f}"
        missed |= "MISSED" in shares
        memory = f"{cost.process_mib} | {cost.total_mib} | {cost.library_mib:.1f}"
        print(f"| {name} | {cost.cpu:.1f} | {cost.wall:.2f} | {memory} | {shares} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
