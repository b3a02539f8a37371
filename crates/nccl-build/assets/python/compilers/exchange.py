"""The files of a run's folder, by which the launcher and the engine talk.

The engine's compile/launcher.rs describes each of them.
"""

from __future__ import annotations

import os


def read_text(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def write_atomically(path: str, contents: bytes) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(f"{path}.{os.getpid()}", "wb") as partial:
        partial.write(contents)
    os.replace(partial.name, path)


class Run:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._settings: dict[str, list[str]] = {}
        for entry in read_text(self.path("settings")).split("\0"):
            name, _, value = entry.partition("=")
            self._settings.setdefault(name, []).append(value)
        self.tree = self.value("tree")
        # All else that a compiler reads may change without the engine's knowing.
        self.own_folders = (f"{self.tree}/source/", f"{self.tree}/build/")

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def values(self, name: str) -> list[str]:
        return self._settings.get(name, [])

    def value(self, name: str) -> str:
        return "".join(self.values(name))

    def append(self, name: str, text: str) -> None:
        """One write, so that the lines of two launchers never mix."""
        with open(self.path(name), "ab", buffering=0) as file:
            file.write(os.fsencode(text))

    def record(self, kind: str, arguments: list[str], read: list[str]) -> None:
        sources = [path for path in read if path.endswith((".cc", ".cpp", ".cu"))]
        fields = [kind, os.getcwd(), "\n".join(sources), *arguments]
        self.append("commands", "\0".join(fields) + "\0\1")

    def has_failed(self) -> bool:
        return os.path.exists(self.path("failed"))

    def fail(self, said: str) -> None:
        if not self.has_failed():
            write_atomically(self.path("failed"), os.fsencode(f"{os.getcwd()}\n{said}"))
