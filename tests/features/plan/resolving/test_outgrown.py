"""Packages that import what a later release of another has dropped."""

import pytest

import torchup
from support.compiled_wheels import NEW_SYMBOL
from support.stub_wheels import stub, tag

PURE = "py3-none-any"


def module(shelf, name, version, text, date, requires=()):
    shelf.add(name, version, {f"{name}/__init__.py": text}, date=date, requires=requires, platform=PURE)


def resolved(shelf, tmp_path, *lines, **options):
    (tmp_path / "requirements.txt").write_text("\n".join(lines))
    files = [tmp_path / "requirements.txt"]
    return torchup.plan([shelf.world.machine], requirements=files, resolve=True, **options)


@pytest.fixture
def hub(shelf):
    for minor in range(1, 9):
        module(shelf, "hub", f"0.{minor}", "load = 1\n" + "fetch = 2\n" * (minor < 6), f"2026-0{minor}-01")
    return shelf


def test_the_provider_is_held_at_its_last_release_with_the_name(hub, tmp_path):
    module(hub, "models", "1.0", "from hub import fetch, load\n", "2026-02-10", ["hub"])
    plan = resolved(hub, tmp_path, "models==1.0")
    assert plan.packages["hub"] == "0.5"
    assert (
        "hub 0.5 was chosen, since models 1.0 imports hub.fetch, which hub 0.8 no longer has" in plan.warnings
    )
    hub.world.install(requirements=[tmp_path / "requirements.txt"])
    assert hub.world.installed() == plan.packages


def test_a_name_that_was_never_written_down_is_not_missed(hub, tmp_path):
    module(hub, "models", "1.0", "from hub import made_up\n", "2026-02-10", ["hub"])
    assert resolved(hub, tmp_path, "models==1.0").packages["hub"] == "0.8"


def test_a_pinned_provider_stays_and_the_loss_is_noted(hub, tmp_path):
    module(hub, "models", "1.0", "from hub import fetch\n", "2026-02-10", ["hub"])
    plan = resolved(hub, tmp_path, "models==1.0", "hub==0.7")
    assert plan.packages["hub"] == "0.7"
    assert plan.warnings[-1].endswith("which hub 0.7 no longer has; the last that had it is 0.5")


def test_a_pin_that_has_to_move_goes_on_to_a_release_that_imports(hub, tmp_path):
    for version, name in [("1.1", "fetch"), ("1.2", "fetch"), ("1.3", "load"), ("1.4", "load")]:
        about = f"Metadata-Version: 2.2\nName: scan\nVersion: {version}\nRequires-Dist: hub\n"
        files = {"PKG-INFO": about, "scan/__init__.py": "from . import ops", "setup.py": "import torch"}
        hub.source("scan", version, {**files, "scan/ops.py": f"from hub import {name}"}, date="2026-03-10")
    plan = resolved(hub, tmp_path, "scan==1.0", "hub==0.7", relax=True)
    assert [(each.name, each.given) for each in plan.changes] == [("scan", "1.3")]


def test_torch_moves_to_the_companion_that_has_the_module(shelf, tmp_path):
    shelf.torch("2.12.0", "0.27.0", "13.0", NEW_SYMBOL, "2026-05-01")
    for version, torch, date in [("0.25.0", "2.10.0", "2026-01-20"), ("0.27.0", "2.12.0", "2026-05-01")]:
        files = {"torchvision/old.py": ""}
        path = stub(
            shelf.world.pypi, "torchvision", version, tag=tag(), requires=[f"torch=={torch}"], files=files
        )
        shelf.dates[path.name] = date
    module(shelf, "upscale", "1.0", "import torchvision.old\n", "2026-02-10", ["torchvision"])
    assert resolved(shelf, tmp_path, "upscale").packages["torch"] == "2.12.0"
    held = resolved(shelf, tmp_path, "upscale", torch="2.14")
    assert "imports torchvision.old, which torchvision 0.29.0 no longer has" in held.warnings[-1]


def test_a_package_that_is_newer_than_torch_can_still_need_the_one_before(shelf, tmp_path):
    for version, vision, jit in [("2.12.0", "0.27.0", "script = 1"), ("2.14.0", "0.29.0", "")]:
        files = {"torch/jit/__init__.py": jit}
        shelf.world.release(version, vision, files=files)
    shelf.dates[f"torch-2.12.0-{tag()}.whl"] = "2026-05-01"
    module(shelf, "graphs", "1.0", "import torch\nOut = torch.jit.script(Out)\n", "2026-09-20", ["torch"])
    plan = resolved(shelf, tmp_path, "graphs")
    assert plan.packages["torch"] == "2.12.0"
    assert "graphs 1.0 imports torch.jit.script, which torch 2.14.0 no longer has" in plan.warnings[-1]


def test_packaging_comes_with_a_package_that_takes_it_for_granted(shelf, tmp_path):
    shelf.add("packaging", "26.0")
    shelf.add("fused", "1.0", {"fused/ops.py": "from packaging.version import Version"}, platform=PURE)
    shelf.add("plain", "1.0")
    assert "packaging" in resolved(shelf, tmp_path, "fused").packages
    assert "packaging" not in resolved(shelf, tmp_path, "plain").packages


def test_a_provider_is_held_though_the_package_does_not_declare_it(hub, tmp_path):
    module(hub, "tune", "1.0", "from hub import fetch\n", "2026-02-10")
    assert resolved(hub, tmp_path, "tune", "hub").packages["hub"] == "0.5"


def test_a_dependency_that_is_built_on_torch_is_read_too(hub, tmp_path):
    module(hub, "kernels", "1.0", "from hub import fetch\n", "2026-02-10", ["hub", "torch"])
    module(hub, "gauss", "1.0", "", "2026-09-10", ["kernels"])
    plan = resolved(hub, tmp_path, "gauss")
    assert plan.packages["hub"] == "0.5"
    assert "since kernels 1.0 imports hub.fetch" in plan.warnings[-1]
