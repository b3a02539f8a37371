"""Keep each object with the hashes of the files that it was made from. No file's age counts."""

from __future__ import annotations

import hashlib
import os
import time
import zlib

from .commands import Command
from .exchange import Run, read_text, write_atomically

# Stands for the hash of a file that is missing, or that changed while a compiler may have read it.
UNKNOWN = "unknown"
# Enough to go back and forth between a few branches of a fork.
VARIANTS_KEPT = 4
BLOCK_BYTES = 1 << 18


def sha256(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def sha256_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return sha256(file.read())
    except OSError:
        return UNKNOWN


def checksum_of(path: str) -> str:
    """Enough to notice damage, and quick even on a precompiled header."""
    checksum = size = 0
    try:
        with open(path, "rb") as file:
            while block := file.read(BLOCK_BYTES):
                checksum, size = zlib.crc32(block, checksum), size + len(block)
    except OSError:
        return UNKNOWN
    return f"{checksum:08x}-{size}"


def copy(source: str, destination: str) -> None:
    with open(source, "rb") as file:
        write_atomically(destination, file.read())


class Inputs:
    """Hashes of files. Those outside the work tree are listed for the engine, and hashed once a run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._folder = os.getcwd()
        self._started = os.stat(run.path("owner")).st_ctime_ns
        rows = (line.split("\t", 1) for line in read_text(run.path("inputs")).split("\n")[:-1])
        self._listed = {path: digest for digest, path in rows}
        self._seen: dict[str, tuple[str, str | None]] = {}
        self._unsaved: dict[str, str] = {}

    def _outside(self, path: str) -> str | None:
        absolute = os.path.join(self._folder, path)
        normal = os.path.normpath(absolute)
        if normal.startswith(self._run.own_folders):
            return None
        # The tree's links to the toolkit may be gone when the list is checked.
        return os.path.realpath(absolute) if normal.startswith(f"{self._run.tree}/") else absolute

    def _look_at(self, path: str) -> tuple[str, str | None]:
        if path not in self._seen:
            outside = self._outside(path)
            self._seen[path] = self._listed.get(outside or "") or sha256_of(outside or path), outside
        return self._seen[path]

    def digest(self, path: str) -> str:
        return self._look_at(path)[0]

    def note_use(self, path: str) -> None:
        digest, outside = self._look_at(path)
        if outside and outside not in self._listed:
            self._listed[outside] = self._unsaved[outside] = digest

    def digest_after_use(self, path: str) -> str:
        self.note_use(path)
        digest, outside = self._look_at(path)
        if (
            outside
            and digest != UNKNOWN
            and self._started < os.stat(outside).st_ctime_ns <= time.time_ns()
        ):
            digest = self._listed[outside] = self._unsaved[outside] = UNKNOWN
        return digest

    def save(self) -> None:
        rows = (f"{digest}\t{path}\n" for path, digest in self._unsaved.items())
        self._run.append("inputs", "".join(rows))
        self._unsaved.clear()


class Objects:
    """One command's folder holds pairs of files: an object, and a list that starts with its checksum."""

    def __init__(self, run: Run, command: Command, inputs: Inputs) -> None:
        salt = run.value("nvcc_salt" if command.is_nvcc else "cxx_salt")
        identity = [salt, os.path.relpath(".", run.tree), *command.arguments]
        key = sha256(os.fsencode("\0".join(identity)))
        self._folder = f"{run.tree}/objects/{key[:32]}"
        self._output = command.output
        self._inputs = inputs

    def _lists(self) -> list[str]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return [f"{self._folder}/{name}" for name in names if name.endswith(".list")]

    def restore(self) -> list[str] | None:
        """Put the object in place and return the files that it was made from, if they are unchanged."""
        for path in self._lists():
            text = read_text(path)
            # A list is named after its text, so one that was damaged is passed over.
            if not path.endswith(f"/{sha256(os.fsencode(text))}.list"):
                continue
            (made, _), *rows = (line.split("\t", 1) for line in text.split("\n"))
            is_current = all(self._inputs.digest(name) == digest for digest, name in rows)
            if is_current and checksum_of(f"{path}.o") == made:
                # Make goes by a file's age, and so needs a new copy. It never sees this large one.
                (os.symlink if self._output.endswith(".gch") else copy)(f"{path}.o", self._output)
                for _, name in rows:
                    self._inputs.note_use(name)
                self._inputs.save()
                os.utime(path)
                return [name for _, name in rows]
        return None

    def store(self, read: list[str]) -> None:
        digests = [self._inputs.digest_after_use(name) for name in read]
        self._inputs.save()
        if UNKNOWN in digests:
            return
        for old in sorted(self._lists(), key=os.path.getmtime, reverse=True)[VARIANTS_KEPT - 1 :]:
            os.remove(old)
            if os.path.exists(f"{old}.o"):
                os.remove(f"{old}.o")
        rows = zip([checksum_of(self._output), *digests], [self._output, *read])
        text = os.fsencode("\n".join(f"{digest}\t{name}" for digest, name in rows))
        path = f"{self._folder}/{sha256(text)}.list"
        copy(self._output, f"{path}.o")
        write_atomically(path, text)
