"""pyproject.toml: the standard tables, and those of uv, Poetry and setuptools that hold dependencies."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from torchup.features.plan.needs import SAVED_MARK, Need
from torchup.features.plan.project import requirements_txt
from torchup.features.plan.project.declared import Declared, ProjectFile, both
from torchup.features.plan.project.toml_file import Value
from torchup.system.package_names import normalise


def read(file: ProjectFile, declared: Declared) -> None:
    # What --save wrote is one machine's choice, and no pin of the project.
    root = Value.of(replace(file, text=re.sub(rf"(?m)^.*, # {SAVED_MARK}$", "", file.text)))
    project, tool = root["project"], root["tool"]
    declared.name = normalise(project["name"].text or tool["poetry"]["name"].text) or None
    declared.version = project["version"].text or tool["poetry"]["version"].text or None
    declared.compiles = any(need.name == "torch" for need in _needs(root["build-system"]["requires"]))
    if python := project["requires-python"]:
        declared.needs.append(file.need(f"python{python.text}", python.line))
    _read_lists(root, declared)
    _read_dynamic(root, declared)
    if tool["poetry"]:
        _read_poetry(root, declared)
    _read_uv_settings(tool["uv"], declared)
    declared.needs[:] = _with_sources(root, declared.needs, None)
    for kind, lists in (("extra", declared.extras), ("group", declared.groups)):
        for name, needs in lists.items():
            needs[:] = _with_sources(root, needs, (kind, name))


def _needs(values: Iterable[Value]) -> list[Need]:
    return [value.file.need(value.text, value.line) for value in values]


def _read_lists(root: Value, declared: Declared) -> None:
    project, groups = root["project"], root["dependency-groups"]
    declared.needs += _needs(project["dependencies"])
    declared.lists_needs = bool(project["dependencies"])
    for name, values in project["optional-dependencies"].items():
        declared.extras[normalise(name)] = _needs(values)
    for name, _ in groups.items():
        declared.groups[normalise(name)] = list(_group(groups, name))
    if older := root["tool"]["uv"]["dev-dependencies"]:
        declared.groups.setdefault("dev", []).extend(_needs(older))


def _group(groups: Value, name: str) -> Iterator[Need]:
    by_name = {normalise(key): values for key, values in groups.items()}
    reached = [normalise(name)]
    for each in reached:
        for value in by_name[each]:
            if isinstance(value.data, str):
                yield from _needs([value])
            elif (other := normalise(value["include-group"].text)) not in by_name:
                raise value.error("includes a group that does not exist")
            elif other not in reached:
                reached.append(other)


def _read_dynamic(root: Value, declared: Declared) -> None:
    """Lists that setuptools, or a plugin of Hatch, takes from requirements files."""
    setuptools = root["tool"]["setuptools"]["dynamic"]
    hatch = root["tool"]["hatch"]["metadata"]["hooks"]["requirements_txt"]
    lists = [(setuptools["dependencies"]["file"], declared.needs), (hatch["files"], declared.needs)]
    extras = [(name, each["file"]) for name, each in setuptools["optional-dependencies"].items()]
    for name, files in (*extras, *hatch["optional-dependencies"].items()):
        lists.append((files, declared.extras.setdefault(normalise(name), [])))
    for files, into in lists:
        lines = [(files.line, f"-r '{name}'") for name in files.texts]
        if lines:
            requirements_txt.read_lines(root.file, lines, declared, into)
    if "dependencies" in root["project"]["dynamic"].texts and not declared.lists_needs:
        declared.complete = False


def _read_uv_settings(uv: Value, declared: Declared) -> None:
    declared.constraints += _needs(uv["constraint-dependencies"])
    declared.overrides += _needs(uv["override-dependencies"])
    for rivals in uv["conflicts"]:
        own = (each for each in rivals if not each["package"])
        parts = [
            (kind, normalise(each[kind].text)) for each in own for kind in ("extra", "group") if each[kind]
        ]
        declared.conflicts.append((uv.file.origin(rivals.line), parts))
    for index in uv["index"]:
        if not index["url"]:
            raise index.error("has no url")
        if not index["explicit"].of_kind(bool):
            is_main = index["default"].of_kind(bool)
            role = "links" if index["format"].text == "flat" else "index" if is_main else "extra"
            declared.places.append(uv.file.place_at(role, index["url"].text, index["url"].line))
    for key, role in (("index-url", "index"), ("extra-index-url", "extra"), ("find-links", "links")):
        declared.places += [uv.file.place_at(role, url, uv[key].line) for url in uv[key].texts]
    for key, option in (
        ("no-build-isolation", "no_build_isolation"),
        ("no-binary", "no_binary"),
        ("no-build", "only_binary"),
    ):
        if names := uv[f"{key}-package"].texts:
            declared.add_option(option, map(normalise, names))
    if uv["prerelease"].text == "allow":
        declared.add_option("prereleases")


def _with_sources(root: Value, needs: list[Need], section: tuple[str, str] | None) -> list[Need]:
    """Each need, then one more for each of its sources, which wins wherever its marker holds."""
    sources = {normalise(name): value for name, value in root["tool"]["uv"]["sources"].items()}
    found = list(needs)
    for need in needs:
        for source in sources[need.name].one_or_more() if need.name in sources else ():
            only = [(kind, normalise(source[kind].text)) for kind in ("extra", "group") if source[kind]]
            if not only or section in only:
                marker = root.file.need(f"any; {source['marker'].text}", source.line).marker
                found.append(replace(_from_source(root, need, source), marker=both(need.marker, marker)))
    return found


def _from_source(root: Value, need: Need, source: Value) -> Need:
    """uv and Poetry spell a source alike."""
    file, inside = root.file, source["subdirectory"].text
    if index := source["index"] or source["source"]:
        return _from_index(root, need, index)
    if source["git"]:
        revision = (source["rev"] or source["tag"] or source["branch"]).text
        address = source["git"].text.removeprefix("git+")
        address = address if "://" in address else f"ssh://{address.replace(':', '/', 1)}"
        place = f"git+{address}" + f"@{revision}" * bool(revision) + f"#subdirectory={inside}" * bool(inside)
    elif source["workspace"]:
        place = str(_member(root, need, source))
    else:
        place = (source["url"] or source["path"] or source["file"]).text
        place += f"#subdirectory={inside}" * bool(inside and source["url"])
    if not place:
        return need
    editable = (source["editable"] or source["develop"] or source["workspace"]).of_kind(bool)
    located = file.located(place, source.line, need.name, need.extras)
    return replace(located, editable=editable and located.kind == "folder", marker=need.marker)


def _from_index(root: Value, need: Need, name: Value) -> Need:
    for index in (*root["tool"]["uv"]["index"], *root["tool"]["poetry"]["source"]):
        if index["name"].text.lower() == name.text.lower() and index["url"]:
            place = root.file.place_at("extra", index["url"].text, name.line)
            return replace(need, index=place.url, origin=place.origin, versions="")
    if name.text.lower() == "pypi":
        return need
    raise name.error(
        f"is {name.text!r}, and no index has that name", "define that index, or correct the name"
    )


def _member(root: Value, need: Need, source: Value) -> Path:
    patterns = root["tool"]["uv"]["workspace"]["members"].texts
    folders = [root.file.folder, *(each for pattern in patterns for each in _matching(root, pattern))]
    for folder in (*folders, *sorted(root.file.folder.parent.iterdir()), *root.file.folder.parents):
        if (folder / "pyproject.toml").is_file():
            name = Value.of(ProjectFile.at(folder / "pyproject.toml"))["project"]["name"].text
            if normalise(name) == need.name:
                return folder
    raise source.error("is not a member of the workspace", "add its folder to tool.uv.workspace.members")


def _matching(root: Value, pattern: str) -> list[Path]:
    import glob

    return [Path(each) for each in sorted(glob.glob(f"{glob.escape(str(root.file.folder))}/{pattern}"))]


def _read_poetry(root: Value, declared: Declared) -> None:
    poetry = root["tool"]["poetry"]
    main = [
        (need, entry["optional"].of_kind(bool)) for need, entry in _poetry_needs(root, poetry["dependencies"])
    ]
    # Beside [project]'s lists, Poetry's own table only says where their packages come from.
    standard = {need.name for need in declared.needs} if declared.lists_needs else None
    declared.needs += [
        need
        for need, optional in main
        if not optional and (standard is None or need.name in {*standard, "python"})
    ]
    declared.lists_needs |= bool(poetry["dependencies"])
    declared.complete |= declared.lists_needs
    for name, packages in poetry["extras"].items():
        members = set(map(normalise, packages.texts))
        declared.extras[normalise(name)] = [need for need, _ in main if need.name in members]
    groups = [(name, group["dependencies"]) for name, group in poetry["group"].items()]
    for name, table in (*groups, ("dev", poetry["dev-dependencies"])):
        if table:
            declared.groups.setdefault(normalise(name), []).extend(
                need for need, _ in _poetry_needs(root, table)
            )
    for source in poetry["source"]:
        if source["url"] and source["priority"].text != "explicit":
            declared.places.append(root.file.place_at("extra", source["url"].text, source["url"].line))


def _poetry_needs(root: Value, table: Value) -> Iterator[tuple[Need, Value]]:
    from poetry.core.factory import Factory

    for name, value in table.items():
        for given in value.one_or_more():
            entry = replace(given, data={"version": given.data}) if isinstance(given.data, str) else given
            plain: dict[str, object] = {
                key: entry[key].text for key in ("python", "platform", "markers") if entry[key]
            }
            # A requirement cannot say "or", so the last choice, which is the newest, stands for them all.
            plain.update(
                version=entry["version"].text.rpartition("|")[2] or "*", extras=entry["extras"].texts
            )
            try:
                text = Factory.create_dependency(name, plain).to_pep_508()
            except ValueError as error:
                raise given.error(f"is not a version range: {str(error).partition(chr(10))[0]}") from None
            need = root.file.need(text, given.line)
            yield need, entry
            if (sourced := _from_source(root, need, entry)) != need:
                yield sourced, entry
