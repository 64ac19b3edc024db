"""What a package takes from others when it is imported, and whether they still have it. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Callable, NamedTuple

_MOST_MODULES = 500
_NOT_CODE = re.compile(
    r"""(?s)\"{3}.*?\"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\n]*|\\\n"""
)
_AT_THE_MARGIN = re.compile(r"(?m)^(?:from +([\w.]+) +)?import\b *(\([^)]*\)|[^\n;]*)")
"""An indented import may be conditional, or never reached."""


class Import(NamedTuple):
    module: str
    name: str = ""

    def __str__(self) -> str:
        return ".".join(filter(None, self))


class Modules(NamedTuple):
    """The files of one package, by their paths from site-packages."""

    paths: Collection[str]
    text: Callable[[str], str]

    def source_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self.paths), None)

    def has(self, module: str) -> bool:
        """As source, as a folder or compiled."""
        stem = module.replace(".", "/")
        return any(path.startswith((f"{stem}/", f"{stem}.")) for path in self.paths)


def foreign_imports(modules: Modules, name: str) -> list[Import]:
    """Those that importing the package of this name is sure to make."""
    tops = {path.partition("/")[0] for path in modules.paths if re.fullmatch(r"\w+/__init__\.py", path)}
    waiting = [top for top in tops if top.lower() == name.replace("-", "_")] or sorted(tops - {"tests"})[:1]
    found: dict[Import, None] = {}
    for _, module in zip(range(_MOST_MODULES), waiting):
        for each in _imports_in(modules, module):
            parts = str(each).split(".")
            if parts[0] not in tops:
                found[each] = None
                continue
            parents = (".".join(parts[: count + 1]) for count in range(len(parts)))
            waiting += [own for own in parents if own not in waiting and modules.source_of(own)]
    return list(found)


def _imports_in(modules: Modules, module: str) -> Iterator[Import]:
    path = modules.source_of(module) or ""
    for origin, listed in _AT_THE_MARGIN.findall(_NOT_CODE.sub(" ", modules.text(path).replace("\r", ""))):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = ".".join((*path.split("/")[:-dots], origin[dots:])).strip(".")
        for words in filter(None, map(str.split, listed.strip("()").split(","))):
            yield Import(origin, words[0].strip("*")) if origin else Import(words[0])


def lacking(modules: Modules, imports: Sequence[Import]) -> list[Import]:
    """What a module so much as mentions, or may make up when it runs, counts as there."""

    def says(module: str, sign: str) -> bool:
        path = modules.source_of(module)
        return bool(path and re.search(sign, modules.text(path)))

    def is_there(each: Import) -> bool:
        if not modules.has(each.module):
            parts = each.module.split(".")
            count = next((n for n in range(len(parts) - 1, 0, -1) if modules.has(".".join(parts[:n]))), 0)
            return all(
                says(".".join(parts[:count]), sign)
                for sign in (r"sys\.modules", rf"\b{re.escape(parts[count])}\b")
            )
        if not (each.name and modules.source_of(each.module)) or modules.has(str(each)):
            return True
        return says(each.module, rf"(?m)\b{re.escape(each.name)}\b|import \*|^def __getattr__|^__getattr__ =")

    return [each for each in imports if not is_there(each)]
