"""What the installed torchup offers, as JSON values, and what it lacks of an earlier such description.

A type that has no public name is known by the first path that leads to it, like ``Plan.rejected``, so it
may be renamed or moved. ``broken_promises`` follows the paths and never compares the names.
"""

import ast
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import typing
from pathlib import Path

import click

import torchup
import torchup.memory
from torchup.cli.main import cli

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def public_objects():
    return {
        **{name: getattr(torchup, name) for name in torchup.__all__},
        **{f"memory.{name}": getattr(torchup.memory, name) for name in torchup.memory.__all__},
    }


def _is_ours(kind):
    return isinstance(kind, type) and getattr(kind, "__module__", "").startswith("torchup.")


def _resolve(name, module):
    """Also a name that the module imports only for the type checker."""
    if hasattr(module, name):
        return getattr(module, name)
    if name in ("None", "bool", "bytes", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"):
        return None
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                home = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
                return getattr(importlib.import_module(home), alias.name)
    return None


def _types_in(annotation, module_name):
    """Ours, in order. Python 3.9 cannot evaluate ``A | None``, so the text is read instead."""
    if isinstance(annotation, str):
        tree = ast.walk(ast.parse(annotation))
        names = sorted((node.col_offset, node.id) for node in tree if isinstance(node, ast.Name))
        parts = [_resolve(name, sys.modules[module_name]) for _, name in names]
    elif typing.get_args(annotation):
        parts = typing.get_args(annotation)
    else:
        return [annotation] if _is_ours(annotation) else []
    return [kind for part in parts if not isinstance(part, str) for kind in _types_in(part, module_name)]


def _default(value):
    if isinstance(value, (str, bytes, int, float, tuple, list, dict, frozenset, Path, type(None))):
        return repr(value)
    return "an object"


def _parameters(function):
    """Each is "name KIND", or "name KIND default"."""
    factories = {
        each.name: each.default_factory()
        for each in (dataclasses.fields(function) if dataclasses.is_dataclass(function) else ())
        if each.default_factory is not dataclasses.MISSING
    }
    return [
        f"{name} {each.kind.name}"
        + ("" if each.default is each.empty else f" {_default(factories.get(name, each.default))}")
        for name, each in inspect.signature(function).parameters.items()
    ]


def _json_keys(kind):
    blank = object.__new__(kind)
    for each in dataclasses.fields(kind):
        object.__setattr__(blank, each.name, None)
    return list(torchup.to_json(blank))


class _Library:
    def __init__(self):
        public = public_objects()
        self.keys = {value: name for name, value in public.items()}
        self.waiting = list(public.items())
        self.entries = {}
        while self.waiting:
            key, value = self.waiting.pop(0)
            describe = self._class if isinstance(value, type) else self._function
            self.entries[key] = describe(key, value)
            if key in public and isinstance(value, type):
                self.entries[key]["parameters"] = _parameters(value) if self._has_init(value) else []

    @staticmethod
    def _has_init(kind):
        return inspect.isfunction(kind.__init__)

    def _gives(self, path, annotation, module_name):
        kinds = list(dict.fromkeys(_types_in(annotation, module_name)))
        for index, kind in enumerate(kinds):
            if kind not in self.keys:
                self.keys[kind] = path + (f"[{index}]" if len(kinds) > 1 else "")
                self.waiting.append((self.keys[kind], kind))
        return {"gives": [self.keys[kind] for kind in kinds]} if kinds else {}

    def _function(self, key, function):
        returned = inspect.signature(function).return_annotation
        return {"parameters": _parameters(function), **self._gives(f"{key}()", returned, function.__module__)}

    def _class(self, key, kind):
        members = {}
        for owner in filter(_is_ours, reversed(kind.__mro__)):
            for name, annotation in getattr(owner, "__annotations__", {}).items():
                members[name] = self._gives(f"{key}.{name}", annotation, owner.__module__)
            for name, value in vars(owner).items():
                if not name.startswith("_") and name not in getattr(kind, "__dataclass_fields__", ()):
                    members[name] = self._member(f"{key}.{name}", getattr(kind, name, value))
        entry = {"members": {name: each for name, each in members.items() if not name.startswith("_")}}
        if dataclasses.is_dataclass(kind):
            fields = [each.name for each in dataclasses.fields(kind) if not each.name.startswith("_")]
            entry.update(fields=fields, json=_json_keys(kind))
        if issubclass(kind, Exception):
            named = (base for base in kind.__mro__[1:] if base in self.keys or not _is_ours(base))
            entry["bases"] = [self.keys.get(base, base.__name__) for base in named]
        return entry

    def _member(self, path, value):
        if isinstance(value, (property, functools.cached_property)):
            getter = value.fget if isinstance(value, property) else value.func
            return self._gives(path, inspect.signature(getter).return_annotation, getter.__module__)
        return self._function(path, value) if callable(value) else {"value": _default(value)}


def library():
    return _Library().entries


def _takes(command, parameter):
    """What follows a flag, or stands for an argument."""
    entry = {"required": True} if parameter.required else {}
    if getattr(parameter, "is_flag", False):
        return {"takes": "nothing"}
    kind = parameter.type
    numeric = {click.types.IntParamType: "integer", click.types.FloatParamType: "number"}
    entry["takes"] = next((name for base, name in numeric.items() if isinstance(kind, base)), "text")
    if isinstance(kind, click.Choice):
        entry["choices"] = list(kind.choices)
    entry.update({end: getattr(kind, end) for end in ("min", "max") if getattr(kind, end, None) is not None})
    if parameter.multiple or parameter.nargs == -1:
        entry["several"] = True
    if isinstance(parameter, click.Option):
        try:
            command.make_parser(click.Context(command)).parse_args(parameter.opts[:1])
            entry["value_optional"] = True
        except click.UsageError:
            pass
    return entry


def commands(command=cli, name="torchup", parent=None):
    context = click.Context(command, parent, **command.context_settings)
    command._help_option = None  # click keeps the one from the first context, which may be another test's.
    flags, arguments = {}, []
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Argument):
            arguments.append(_takes(command, parameter))
        else:
            flags.update(dict.fromkeys(parameter.opts + parameter.secondary_opts, _takes(command, parameter)))
    found = {name: {"arguments": arguments, "flags": dict(sorted(flags.items()))}}
    for inner in command.list_commands(context) if isinstance(command, click.Group) else ():
        found.update(commands(command.get_command(context, inner), f"{name} {inner}", context))
    return found


def finding_ids():
    """From the page that is generated from the table of causes, and tested against it."""
    page = Path(__file__).parents[2] / "docs" / "findings.md"
    return sorted(re.findall(r"(?m)^#+ `?([a-z0-9]+(?:-[a-z0-9]+)*)`?$", page.read_text(encoding="utf-8")))


def key_paths(value, path=""):
    """Every key of a JSON document with the type of its value, like ``findings[].id: str``."""
    if isinstance(value, dict):
        inner = [key_paths(item, f"{path}.{key}".lstrip(".")) for key, item in value.items()]
    else:
        inner = [key_paths(item, f"{path}[]") for item in value] if isinstance(value, list) else []
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path, *([f"{path}: {kind}"] if path and value is not None else [])}.union(*inner) - {""}


def _signature_breaks(where, old, new):
    def positional(parameters):
        return [each.split()[0] for each in parameters if each.split()[1] in _POSITIONAL]

    if positional(new)[: len(positional(old))] != positional(old):
        yield f"{where}: the positional parameters were {positional(old)}, and are {positional(new)}"
    now = {each.split()[0]: each for each in new}
    for each in old:
        today = now.pop(each.split()[0], "gone")
        if today != each and not (len(each.split()) == 2 and today.startswith(f"{each} ")):
            yield f"{where}: the parameter '{each}' is now '{today}'"
    for each in now.values():
        if len(each.split()) == 2 and " VAR_" not in each:
            yield f"{where}: the new parameter '{each}' has no default"


def _entry_breaks(where, old, new):
    if "parameters" in old:
        yield from _signature_breaks(where, old["parameters"], new.get("parameters", []))
    if ("parameters" in old) != ("parameters" in new) and "members" not in old:
        yield f"{where}: it changed between a method and a value"
    if old.get("value") not in (None, new.get("value")):
        yield f"{where}: it was {old['value']}, and is {new.get('value')}"
    if [name for name in new.get("fields", []) if name in old.get("fields", [])] != old.get("fields", []):
        yield f"{where}: the fields were {old['fields']}, and are {new.get('fields')}"
    for part in ("json", "bases", "members"):
        yield from (
            f"{where}: {part} lacks {name}" for name in old.get(part, ()) if name not in new.get(part, ())
        )
    if len(new.get("gives", ())) < len(old.get("gives", ())):
        yield f"{where}: it no longer gives {old['gives']}"


def broken_promises(old, new):
    """Of two results of ``library``. Additions break nothing."""
    public = [key for key in old if re.fullmatch(r"(memory\.)?\w+", key)]
    yield from (f"{key} is gone" for key in public if key not in new)
    pairs = [(key, key) for key in public if key in new]
    for old_key, new_key in pairs:  # grows as types are reached
        was, now = old[old_key], new[new_key]
        if old_key in public and new_key != old_key:
            yield f"{new_key} stands where {old_key} did"
        members = was.get("members", {}).keys() & now.get("members", {}).keys()
        parts = [
            (f"{old_key}.{name}", was["members"][name], now["members"][name]) for name in sorted(members)
        ]
        for where, before, after in [(old_key, was, now), *parts]:
            yield from _entry_breaks(where, before, after)
            pairs += [
                pair for pair in zip(before.get("gives", ()), after.get("gives", ())) if pair not in pairs
            ]


def _still_takes(old, new):
    return (
        new["takes"] == old["takes"]
        and all(new.get(key, False) >= old.get(key, False) for key in ("several", "value_optional"))
        and new.get("required", False) <= old.get("required", False)
        and ("choices" not in new or ("choices" in old and set(old["choices"]) <= set(new["choices"])))
        and ("min" not in new or new["min"] <= old.get("min", float("-inf")))
        and ("max" not in new or new["max"] >= old.get("max", float("inf")))
    )


def broken_commands(old, new):
    """Of two results of ``commands``. A flag that --help no longer shows still counts."""

    def parameters(command):
        return {
            **{f"argument {at}": each for at, each in enumerate(command["arguments"], 1)},
            **command["flags"],
        }

    for name in old:
        if name not in new:
            yield f"{name} is gone"
            continue
        was, now = parameters(old[name]), parameters(new[name])
        for key, each in was.items():
            if key not in now or not _still_takes(each, now[key]):
                yield f"{name} {key} was {each}, and is {now.get(key, 'gone')}"
        yield from (f"{name} {key} is new and required" for key in now.keys() - was if "required" in now[key])
