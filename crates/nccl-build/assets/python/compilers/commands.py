"""Turn a command of NCCL's build files into the one that the plan calls for."""

from __future__ import annotations

import hashlib
import os
import re
import zlib
from collections.abc import Sequence

from .exchange import Run, read_text, write_atomically

SOURCE_ENDINGS = (".cc", ".cpp", ".cxx", ".c", ".cu")
# Compiler caches know only the long forms.
LONG_FORMS = {"-dc": ["-c", "-rdc=true"], "-dw": ["-c", "-rdc=false"]}
DEPENDENCY_SWITCHES = ("-MD", "-MMD", "-MP")
DEPENDENCY_OPTIONS = ("-MF", "-MT", "-MQ")
# Compilers are bound by memory access, and run a little faster with their heap in huge pages.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
FP8_MULTIMEM = re.compile(r"LDMC.*f8|f8.*LDMC")


def after(arguments: list[str], option: str) -> str:
    return next((value for name, value in zip(arguments, arguments[1:]) if name == option), "")


def without_dependency_flags(arguments: list[str]) -> list[str]:
    dropped = DEPENDENCY_SWITCHES + DEPENDENCY_OPTIONS
    pairs = zip(["", *arguments], arguments)
    return [word for before, word in pairs if word not in dropped and before not in DEPENDENCY_OPTIONS]


class Command:
    """`kind` is compile, dlink, link, scan (for dependencies) or other."""

    def __init__(self, run: Run, program: str, given: list[str], shortcut: Sequence[str] = ()) -> None:
        self._run = run
        self.program = program
        self.given = given
        self.shortcut = list(shortcut)
        self.is_nvcc = program == run.value("nvcc")
        # Relative paths keep the tree's location out of objects and compiler cache keys.
        self._up = os.path.relpath(run.tree) + "/"
        words = [self.relative(word) for short in given for word in LONG_FORMS.get(short, [short])]
        sources = [word for word in words if word.endswith(SOURCE_ENDINGS) and word[0] != "-"]
        self.source = sources[0] if len(sources) == 1 else ""
        self.output = after(words, "-o")
        self.kind = self._kind_of(words)
        if program == run.value("clang"):
            words = [*map(self.relative, run.values("clang_flags")), *words]
        elif self.is_nvcc:
            words = self._for_nvcc(words)
        elif self.kind != "other" or "-c" in words:
            words = self._for_host(words)
        self.arguments = [
            program,
            *(without_dependency_flags(words) if self.kind == "compile" else words),
        ]

    def relative(self, word: str) -> str:
        return word.replace(self._run.tree + "/", self._up)

    def _kind_of(self, words: list[str]) -> str:
        if "-M" in words or "-MM" in words:
            is_plain = self.source and not self.output and not {"-MG", *DEPENDENCY_OPTIONS} & set(words)
            return "scan" if is_plain else "other"
        is_compiler = self.is_nvcc or self.program == self._run.value("cxx")
        if not is_compiler or not self.output or "-E" in words or "-S" in words:
            return "other"
        if "-c" in words or "-cubin" in words:
            return "compile" if self.source else "other"
        if self.is_nvcc:
            return "dlink" if "-dlink" in words else "other"
        return "link"

    def _for_host(self, words: list[str]) -> list[str]:
        run = self._run
        if not run.value("debug"):
            words = [word for word in words if word != "-g"]
        words = words + run.values("cxx_flags")
        if run.value("debug_source"):
            maps = {f"{run.tree}/source": run.value("debug_source")}
            maps[f"{self._up}source"] = run.value("debug_source")
            maps[f"{self._up}build"] = f"{run.tree}/build"
            words += [f"-fdebug-prefix-map={old}={new}" for old, new in maps.items()]
        if self.kind != "link":
            return words + run.values("user_cxx")
        # The Makefile names some libraries before the objects, where a linker may drop them as unused.
        objects_start = next((place for place, word in enumerate(words) if word.endswith(".o")), 0)
        early = [word for word in words[:objects_start] if word.startswith("-l")]
        words += early + run.values("link_flags") + run.values("user_cxx") + run.values("user_link")
        # A sanitizer's runtime is linked into the program, and so is undefined in a library.
        if any(word.startswith("-fsanitize=") for word in words):
            words = [word for word in words if word != "-Wl,--no-undefined"]
        return words

    def _for_nvcc(self, words: list[str]) -> list[str]:
        run = self._run
        pairs = zip(["", *words], words)
        words = [run.value("cxx") if before == "-ccbin" else word for before, word in pairs]
        if self.kind == "dlink":
            words += map(self.relative, run.values("dlink_flags"))
        elif self.kind == "compile":
            words = (
                self._with_fp8_multimem_bodies(words) + run.values("nvcc_flags") + self._fixed_names()
            )
        return run.values("user_nvcc_prepend") + words + run.values("user_nvcc_append")

    def _with_fp8_multimem_bodies(self, words: list[str]) -> list[str]:
        """These kernels are empty in plain sm_100 code and older PTX, and NCCL would still run them."""
        gencode = self._run.value("fp8_multimem_gencode")
        has_bodies = any(re.search(r"compute_10\d[af]", word) for word in words)
        if not gencode or has_bodies or not FP8_MULTIMEM.search(os.path.basename(self.source)):
            return words
        others = [word for word in words if not re.match(r"-gencode=.*code=sm_10\d", word)]
        return [*others, f"-gencode={gencode}"]

    def _fixed_names(self) -> list[str]:
        """By itself, nvcc puts the source's absolute path and a random number into symbol names."""
        identity = f"{os.path.relpath(self.source, self._run.tree)} {os.path.basename(self.output)}"
        seed = zlib.crc32(os.fsencode(identity)) >> 1
        flags = [f"-Xcudafe=--orig_src_path_name=unit_{seed}.cu"]
        anchor = self._run.value("anchor")
        if anchor:
            return [*flags, "-include", self.relative(anchor), f"-DNCCL_SRC_ANCHOR=ncclUnit{seed}"]
        return [*flags, f"--frandom-seed={seed}"]

    def to_run(self, first_flags: list[str]) -> list[str]:
        if self.kind == "dlink":
            return self.arguments
        arguments = [self.program, *first_flags, *self.arguments[1:]]
        if self.is_nvcc and self._run.value("sccache_units"):
            arguments = [self._stand_in() if word == self.source else word for word in arguments] + [
                "-I."
            ]
        compiler_cache = self._run.values("nvcc_cache" if self.is_nvcc else "cxx_cache")
        return [*compiler_cache, *arguments, "-MD", "-MF", f"{self.output}.read"]

    def _stand_in(self) -> str:
        """nvcc resolves its source's path, and sccache hashes that. This one is in no tree."""
        text = os.fsencode(f'#include "{self.source}"\n')
        path = f"{self._run.value('sccache_units')}/{hashlib.sha256(text).hexdigest()[:16]}.cu"
        if not os.path.exists(path):
            write_atomically(path, text)
        return path

    def environment(self) -> dict[str, str]:
        # The device link runs without nvcc's profile, which would say where its tools are.
        tools = self._run.values("cuda_tools") if self.kind == "dlink" else []
        return {**HUGE_PAGES, **os.environ, "PATH": ":".join([*tools, os.environ.get("PATH", "")])}

    def files_read(self) -> list[str]:
        if self.kind == "dlink":
            words = (re.sub("^-Xnvlink=", "", word) for word in self.arguments[1:])
            return [
                word for word in words if word.endswith((".o", ".a", ".cubin")) and word != self.output
            ]
        listed = read_text(f"{self.output}.read").replace("\\\n", " ").split(":", 1)[1]
        names = (
            re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in re.findall(r"(?:\\ |\S)+", listed)
        )
        stand_ins = self._run.values("sccache_units")
        return [name for name in dict.fromkeys(names) if not name.startswith(tuple(stand_ins))]

    def write_dependency_file(self) -> None:
        """The build tool may expect one, but starts in an empty folder and so needs nothing in it."""
        if after(self.given, "-MF"):
            write_atomically(after(self.given, "-MF"), os.fsencode(f"{self.output}:\n"))
