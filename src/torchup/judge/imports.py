"""What a package takes from others when it is imported, and whether they still have it. Nothing is run.

Patterns stand in for a parser: they read newer syntax than this Python's, and thousands of files a second.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Callable

_MOST_MODULES = 1000
_TESTS = {"test", "tests", "testing", "examples"}
_NOT_CODE = re.compile(
    r"""(?s)\"{3}.*?\"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\n]*|\\\n"""
)
# What is indented may be conditional, or never reached. A method's decorator is neither.
_IMPORT = re.compile(r"(?m)^(?:from +([\w.]+) +)?import\b *(\([^)]*\)|[^\n;]*)")
_STATEMENT = re.compile(
    r"(?m)^(?:(?: {4})?@|(?!from |import |def |async )\w)(?!.*\b(?:if|lambda|and|or)\b).*"
)
_CONTINUED = re.compile(r"(?<=[(\[{,]) *\n\s*")
_DOTTED = re.compile(r"(?<![\w.])(\w+)((?:\.\w+)+)(?![\w.]| *=[^=])")
_IMPORTS_ALL = re.compile(r"(?m)\bwalk_packages\(|^\w.*\bimport_module\(")
_MAKES_NAMES = r"import \*|^def __getattr__|^__getattr__ =|\bglobals\(\)(?!\[[^\]]*\] *[^ =])"


@dataclass(frozen=True)
class Modules:
    """The files of one package, by their paths from site-packages."""

    paths: Collection[str]
    text: Callable[[str], str]

    @cached_property
    def names(self) -> set[str]:
        """Of its modules and folders, compiled ones included."""
        files = (path.partition(".")[0].split("/") for path in self.paths)
        return {".".join(parts[: count + 1]) for parts in files for count in range(len(parts))}

    def source_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in self.paths), None)

    def code_of(self, module: str) -> str:
        """Without its comments, and without the strings that cannot be names."""
        path = self.source_of(module)
        text = self.text(path).replace("\r", "") if path else ""
        return _NOT_CODE.sub(lambda found: found[0] if found[0][1:-1].isidentifier() else " ", text)


def _top_packages(paths: Iterable[str]) -> set[str]:
    return {path.partition("/")[0] for path in paths if re.fullmatch(r"\w+/__init__\.py", path)}


def main_modules(paths: Iterable[str], package: str) -> list[str]:
    """What its users import: the folder with the likest name, since wheels also hold tests and examples."""
    tops = sorted(_top_packages(paths) - _TESTS)
    return get_close_matches(package.replace("-", "_"), tops, n=1, cutoff=0)


def foreign_names(modules: Modules, package: str) -> list[str]:
    """What importing the package is sure to import and look up, each like "torch:jit.script" or "a.b:".

    If that import reaches none of its subpackages, its users import those and the modules beside them.
    """
    main = main_modules(modules.paths, package)
    seen, found = _follow(modules, main)
    parts = (name.partition(".") for name in modules.names if name.count(".") == 1)
    below = {
        f"{top}.{name}" for top, _, name in parts if top in main and name[:1] != "_" and name not in _TESTS
    }
    folders = {name for name in below if f"{name.replace('.', '/')}/__init__.py" in modules.paths}
    return found if (folders or below) & seen else _follow(modules, [*main, *sorted(below)])[1]


def _follow(modules: Modules, starts: list[str]) -> tuple[set[str], list[str]]:
    """Its own modules that are reached, and the names that they take from others."""
    tops, waiting, seen, found = _top_packages(modules.paths), list(starts), set(starts), dict[str, None]()
    for _, module in zip(range(_MOST_MODULES), waiting):
        code, reached = modules.code_of(module), list[str]()
        for name in _names_in(code, modules.source_of(module) or ""):
            parts = dotted(name).split(".")
            if parts[0] in tops:
                reached += (".".join(parts[: count + 1]) for count in range(len(parts)))
            else:
                found[name] = None
        if sign := _IMPORTS_ALL.search(code):
            below = starts[0] if "walk_packages" in sign[0] else module
            reached += sorted(name for name in modules.names if name.startswith(f"{below}."))
        waiting += [name for name in dict.fromkeys(reached) if name not in seen and modules.source_of(name)]
        seen.update(reached)
    return seen, list(found)


def _names_in(code: str, path: str) -> Iterator[str]:
    bound = {}
    for origin, listed in _IMPORT.findall(code):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = ".".join((*path.split("/")[:-dots], origin[dots:])).strip(".")
        for words in filter(None, map(str.split, listed.strip("()").split(","))):
            name = f"{origin}:{words[0].strip('*')}" if origin else f"{words[0]}:"
            top = words[0].partition(".")[0]
            bound.update({words[-1]: name} if origin or len(words) > 1 else {top: f"{top}:"})
            yield name
    for statement in _STATEMENT.findall(_CONTINUED.sub(" ", code)):
        used = (bound[first] + rest for first, rest in _DOTTED.findall(statement) if first in bound)
        yield from (name.replace(":.", ":") for name in used)


def dotted(name: str) -> str:
    return name.replace(":", ".").strip(".")


def lacking(modules: Modules, names: Sequence[str]) -> list[str]:
    """What a module's code mentions, or may make up as it runs, counts as there."""

    def is_lost(name: str) -> bool:
        parts = dotted(name).split(".")
        count = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in modules.names), 0)
        module = ".".join(parts[:count])
        if count in (0, len(parts)) or not modules.source_of(module):
            return False
        is_module = name.partition(":")[0] not in modules.names
        made_up = r"\bsys\.modules\[" if is_module else _MAKES_NAMES
        sign = rf"(?m)(?<![\w.]){re.escape(parts[count])}\b(?! +as )|{made_up}"
        return not re.search(sign, modules.code_of(module))

    return list(filter(is_lost, names))


def is_imported(modules: Modules, top: str) -> bool:
    """By any of its modules, whether or not importing the package reaches that one."""
    statement = re.compile(rf"(?m)^(?:from|import) {top}\b")
    return any(statement.search(modules.text(path)) for path in modules.paths if path.endswith(".py"))
