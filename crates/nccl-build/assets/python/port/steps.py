"""List the commands that build the libraries.

Where it can be, the collectives' code is compiled to cubins: one job for each unit and architecture,
with no host pass. The host still needs a function for each kernel, and a call that registers it. nvcc
writes those for stubs: empty kernels of the same names. device_link.py puts the cubins in their place.
"""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from compilers import shortcuts
from compilers.exchange import Run, read_text

from . import costs, host_units
from .device_link import link_stubs_and_insert
from .device_units import DeviceCode, Unit
from .schedule import Step
from .unit_files import write_unit

LINKED = "nccl-src/linked"
CORE = ("common.cu", "onerank.cu")
# Such a variable may need the host pass of the unit that it is in.
DEVICE_VARIABLE = re.compile(
    r"__managed__|__constant__|(?<!extern )__device__(?:(?!operator)[^(){};])*[;{]"
)


class Planner:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._plan: dict[str, Any] = json.loads(read_text("glue/plan.json"))
        rows = (line.partition("=") for line in read_text("port.txt").splitlines())
        self._port = {name: list(dict.fromkeys(filter(None, row.split(";")))) for name, _, row in rows}
        self._src = Path(run.tree, "source/src")
        self._device_code = DeviceCode(self._plan, list(map(Path, self._port["nccl_device sources"])))
        headers = (path.read_text("latin-1") for path in self._src.glob("device/*.h"))
        self._makes_cubins = self._plan["cubins"] and not any(map(DEVICE_VARIABLE.search, headers))

    def _words(self, name: str) -> list[str]:
        """Flags as CMake would hand them to a compiler."""
        text = " ".join(self._port[name]).replace("SHELL:", "").replace("LINKER:", "-Wl,")
        return shlex.split(text)

    def _flags_of(self, target: str) -> list[str]:
        folders = [f"{self._run.tree}/build/glue/guard", *self._port[f"{target} includes"]]
        folders = [os.path.normpath(folder) for folder in folders]
        definitions = sorted(self._port[f"{target} definitions"])
        flags = [*(f"-D{name}" for name in definitions), *(f"-I{folder}" for folder in folders)]
        return flags + self._words(f"{target} options")

    def _has_own_flags(self, source: Path) -> bool:
        return f"{source} options" in self._port

    def _nvcc(self, images: list[dict[str, Any]]) -> list[str]:
        gencode = [f"-gencode={image['gencode']}" for image in images]
        return [self._run.value("nvcc"), f"-ccbin={self._run.value('cxx')}", *gencode]

    def _device_step(self, unit: Unit, images: list[dict[str, Any]], flags: list[str]) -> Step:
        source = write_unit(unit.stem, ".cu", unit.text)
        is_cubin = "-cubin" in flags
        output = f"{images[0]['code']}/{source.stem}.cubin" if is_cubin else f"device/{source.name}.o"
        # The register limit depends on the kind of kernel.
        ports = shlex.split(
            re.sub(r"-Xptxas -maxrregcount=\d+", "", shlex.join(self._words("CUDA_FLAGS")))
        )
        arguments = [*self._nvcc(images), "-forward-unknown-to-host-compiler"]
        arguments += [*self._flags_of("nccl_device"), *ports]
        arguments += [f"-std=c++{self._port['CUDA_STANDARD'][0]}", *flags]
        arguments += [*([] if is_cubin else ["-c"]), str(source), "-o", output]
        seconds = unit.seconds + (0 if is_cubin else costs.HOST_PASS_SECONDS)
        return Step(
            output, arguments, seconds, shortcut=shortcuts.for_device_unit(self._run, unit.has_atomics)
        )

    def _collective_steps(self) -> list[Step]:
        """The last is the device link."""
        code, plan, images = self._device_code, self._plan, self._plan["images"]
        archs, flags = [image["arch"] for image in images], plan["collective_flags"]
        core = [source for source in code.handwritten if source.name in CORE]
        others = [[source] for source in code.handwritten if source not in core]
        units = []
        for stem, files in [("core", core), *((files[0].stem, files) for files in others)]:
            text = "".join(f'#include "{file.name}"\n' for file in files)
            units.append(Unit(stem, text, costs.CORE_SECONDS * len(archs)))
        units += [] if self._makes_cubins else code.collective_units(archs)
        objects = [self._device_step(unit, images, flags) for unit in units]

        per_image: list[Step] = []
        if self._makes_cubins:
            for image in images:
                units = code.collective_units([image["arch"]])
                cubins = [self._device_step(unit, [image], [*flags, "-cubin"]) for unit in units]
                output = f"{image['code']}/linked.fatbin"
                per_image += [*cubins, self._device_link(output, [image], cubins + objects, "-fatbin")]
            objects.append(self._device_step(code.launch_stubs(), images, flags))
        link = self._device_link("device/device_link.o", images, objects)
        if self._makes_cubins:
            fatbins = [step.output for step in per_image if step.output.endswith(".fatbin")]
            action = partial(link_stubs_and_insert, fatbins)
            link = link._replace(needs=[*link.needs, *fatbins], action=action)
        return [*objects, *per_image, link]

    def _device_link(
        self, output: str, images: list[dict[str, Any]], inputs: list[Step], *flags: str
    ) -> Step:
        names = [step.output for step in inputs]
        # nvcc would first wrap each cubin in an object, which takes longer than the link.
        files = [f"-Xnvlink={name}" if name.endswith(".cubin") else name for name in names]
        arguments = [*self._nvcc(images), "-dlink", *flags, *files, "-o", output]
        code_seconds = sum(step.seconds for step in inputs) / len(images)
        seconds = sum(costs.of_link(code_seconds, image["arch"]) for image in images)
        return Step(output, arguments, seconds, names)

    def _symmetric_steps(self) -> list[Step]:
        plan = self._plan
        return [
            self._device_step(unit, images, plan["symmetric_flags"])
            for images, is_multimem in ((plan["images"], False), (plan["fp8_multimem_images"], True))
            for unit in self._device_code.symmetric_units([each["arch"] for each in images], is_multimem)
        ]

    def _cxx(self, flags: Sequence[str] = ()) -> list[str]:
        return [self._run.value("cxx"), *flags, *self._words("CXX_FLAGS")]

    def _host_step(self, source: Path, seconds: float, is_setup: bool = False) -> Step:
        name = source.relative_to(self._src) if self._src in source.parents else source.name
        output = f"host/{name}.o"
        arguments = self._cxx(self._plan["setup_flags" if is_setup else "host_flags"])
        arguments += [*self._flags_of("nccl"), f"-I{self._src}"]
        arguments += self._flags_of(str(source)) if self._has_own_flags(source) else []
        arguments.append(f"-std=c++{self._port['CXX_STANDARD'][0]}")
        return Step(output, [*arguments, "-c", str(source), "-o", output], seconds)

    def _host_steps(self) -> list[Step]:
        """Host code is compiled once for both libraries."""
        # Its weak stubs can win over the static CUDA runtime, which always matches here.
        sources = {
            Path(name) for name in self._port["nccl sources"] if not name.endswith("enhcompat.cc")
        }
        sources |= {self._src / name for name in self._plan["added_host_sources"]}
        sources.add(Path(self._run.tree, "build/glue/guard/nccl_src_guard.cc"))
        steps = []
        may_merge = {source for source in sources if not self._has_own_flags(source)}
        for group in self._plan["host_groups"]:
            names = [name for name in group["sources"] if self._src / name in may_merge]
            sources -= {self._src / name for name in names}
            if names:
                seconds = min(costs.HOST_GROUP_SECONDS, len(names) * costs.HOST_SOURCE_SECONDS)
                steps.append(
                    self._host_step(host_units.merge(self._src, names), seconds, group["is_setup"])
                )
        tables = [write_unit(table.stem, ".cc", table.text) for table in self._device_code.host_tables()]
        return steps + [
            self._host_step(source, costs.HOST_SOURCE_SECONDS) for source in [*sorted(sources), *tables]
        ]

    def _libraries(self, objects: list[str]) -> list[Step]:
        shared, static = f"{LINKED}/libnccl.so", f"{LINKED}/libnccl_static.a"
        arguments = [*self._cxx(), "-shared", "-Wl,--no-undefined"]
        arguments.append(f"-Wl,-soname,libnccl.so.{self._port['PROJECT_VERSION_MAJOR'][0]}")
        arguments += self._words("SHARED_LINKER_FLAGS") + self._words("link options")
        arguments += [f"-L{folder}" for folder in self._port["link folders"]]
        # The CUDA runtime is static here, as in the Makefile.
        ports = [
            name
            for name in self._port["libraries"]
            if not name.startswith(("CUDA::cudart", "Threads::"))
        ]
        libraries = dict.fromkeys(["pthread", "rt", "dl", *ports])
        arguments += ["-o", shared, *objects, self._plan["cuda_runtime"]]
        arguments += [name if name[0] in "-/" else f"-l{name}" for name in libraries]
        steps = [Step(shared, arguments, costs.HOST_SOURCE_SECONDS, objects)]
        if self._plan["static"]:
            arguments = [*self._port["AR"], "qcs", static, *self._words("STATIC_LINKER_FLAGS"), *objects]
            steps.append(Step(static, arguments, costs.HOST_SOURCE_SECONDS, objects))
        return steps

    def _tool(self) -> list[Step]:
        client = self._host_step(self._src / "ras/client.cc", costs.HOST_SOURCE_SECONDS, is_setup=True)
        output = f"{LINKED}/ncclras"
        arguments = [*self._cxx(), *self._words("EXE_LINKER_FLAGS"), "-o", output, client.output]
        return [client, Step(output, arguments, 0, [client.output])]

    def _bitcode(self) -> list[Step]:
        steps: list[Step] = []
        for arguments in self._plan["bitcode"]:
            needs = [step.output for step in steps]
            steps.append(Step(arguments[-1], arguments, costs.CORE_SECONDS, needs, is_urgent=True))
        return steps

    def steps(self) -> list[Step]:
        """Each comes after those that it needs."""
        *collectives, device_link = self._collective_steps()
        compiled = [*collectives, *self._symmetric_steps(), *self._host_steps(), device_link]
        libraries = self._libraries([step.output for step in compiled if step.output.endswith(".o")])
        return [*self._bitcode(), *compiled, *libraries, *self._tool()]
