"""Reading what a package imports, and what another offers, from their text."""

import ast
from textwrap import dedent

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from torchup.judge.imports import Modules, dotted, foreign_names, lacking, main_modules


def modules(files):
    return Modules(files, files.__getitem__)


def imported(files, name="pack"):
    return sorted({dotted(each) for each in foreign_names(modules(files), name)})


def test_own_modules_are_followed_and_only_sure_imports_count():
    files = {
        "pack/__init__.py": '"""Use:\nimport prose\n"""\nfrom .deep import leaf\nimport a.b as c, d #, e',
        "pack/deep/__init__.py": "try:\n    import optional\nexcept ImportError:\n    pass\n",
        "pack/deep/leaf.py": "from ..side import *\r\nfrom f import (\r\n  g as h,  # (old)\r\n  i,\r\n)",
        "pack/side.py": "import pack\nfrom j import \\\n    k\nfrom m import *\n",
        "pack/unused.py": "import never\n",
        "tests/__init__.py": "import pytest\n",
    }
    assert imported(files) == imported(files, "named-otherwise") == ["a.b", "d", "f.g", "f.i", "j.k", "m"]


def test_names_that_are_looked_up_on_import_count_too():
    text = """
        import torch.nn, numpy as np
        from torch import jit
        Output = jit.script(Output)
        torch.cache = np.float if old else None
        torch.limit = 2
        lazy = getattr(
            torch.jit,  # (if it is there)
            "newer", torch.jit.older,
        )
        class Net(torch.nn.Module):
            @torch.jit.export
            def forward(self):
                return torch.only_when_called()
    """
    found = set(imported({"pack/__init__.py": dedent(text)})) - {"torch.nn", "numpy", "torch.jit"}
    assert found == {"torch.jit.script", "torch.jit.older", "torch.nn.Module", "torch.jit.export"}


@pytest.mark.parametrize(
    "loading",
    ["nets = [import_module(name) for name in found]", "def load():\n    pkgutil.walk_packages(path)"],
)
def test_a_package_that_imports_whatever_it_holds(loading):
    assert imported({"pack/__init__.py": loading, "pack/nets/one.py": "import a"}) == ["a"]


@pytest.mark.parametrize(
    ("name", "files", "is_lost"),
    [
        ("p:x", {"p/__init__.py": "xy = 1"}, True),
        ("p:x.y", {"p/__init__.py": "from ._x import x as _x  # x\nwarn('no x here', self.x)"}, True),
        ("p:x.y", {"p/__init__.py": "class x: ..."}, False),
        ("p:x", {"p/__init__.py": "LAZY = {'m': ['x']}"}, False),
        ("p:x", {"p/__init__.py": "from .m import *"}, False),
        ("p:x", {"p/__init__.py": "Lazy(globals()['__file__'], {'m': ['y']})"}, True),
        ("p:x", {"p/__init__.py": "for name in NAMES:\n    globals()[name] = 1"}, False),
        ("p:x", {"p/__init__.py": "globals().update(made)"}, False),
        ("p:x", {"p.py": "def __getattr__(name): ..."}, False),
        ("p:x", {"p/__init__.py": "", "p/x.abi3.so": ""}, False),
        ("p._C:x", {"p/__init__.py": "", "p/_C.so": ""}, False),
        ("p.old:", {"p/__init__.py": "from .m import *", "p/older.py": ""}, True),
        ("p.old.deep:x", {"p/__init__.py": "sys.modules[f'p.{name}'] for name in ['old']"}, False),
        ("other:x", {"p/__init__.py": ""}, False),
    ],
)
def test_what_counts_as_lost(name, files, is_lost):
    assert bool(lacking(modules(files), [name])) == is_lost


NAMES = st.sampled_from(["a", "b2", "_c", "important", "fromage"])
DOTTED = st.lists(NAMES, min_size=1, max_size=3).map(".".join)
LISTED = st.lists(st.one_of(NAMES, NAMES.map("{} as z".format)), min_size=1, max_size=3)
STATEMENTS = st.one_of(
    DOTTED.map("import {}".format),
    st.builds(lambda origin, names: f"from {origin} import {', '.join(names)}", DOTTED, LISTED),
    st.builds(
        lambda origin, names: f"from {origin} import (" + ",  # it's\n ".join(names) + ")", DOTTED, LISTED
    ),
    DOTTED.map("if a:\n    import {}".format),
    DOTTED.map("text = '''\nimport {}\n'''".format),
    st.sampled_from(["important = '#'", "# import a", "mark = \"'''\"", "mark = '\\''"]),
)


@seed(13)
@given(st.lists(STATEMENTS, max_size=8).map("\n".join))
def test_it_finds_what_python_finds_at_the_top_level(text):
    statements = (each for each in ast.parse(text).body if isinstance(each, (ast.Import, ast.ImportFrom)))
    expected = {
        f"{getattr(each, 'module', '')}.{name.name}".strip(".") for each in statements for name in each.names
    }
    assert imported({"pack/__init__.py": text}) == sorted(expected)


@seed(13)
@given(st.lists(st.sampled_from([*"a .,()*'\"\\#\n;", "import ", "\nfrom "])).map("".join))
def test_any_text_is_read(text):
    found = foreign_names(modules({"pack/__init__.py": f"import a\nfrom {text} import {text}"}), "pack")
    assert found[0] == "a:"
    lacking(modules({"a/__init__.py": text}), found)


@pytest.mark.parametrize(
    ("package", "tops", "main"),
    [
        ("mace-torch", ["examples", "mace", "tests"], ["mace"]),
        ("pillow", ["PIL"], ["PIL"]),
        ("pack", ["pack", "pack_cli"], ["pack"]),
        ("only-tests", ["tests"], []),
    ],
)
def test_the_main_module_is_the_one_named_most_like_the_package(package, tops, main):
    assert main_modules([f"{top}/__init__.py" for top in tops], package) == main


@pytest.mark.parametrize(
    ("front", "expected"), [("import os", ["a", "b", "os"]), ("from . import one", ["a"])]
)
def test_subpackages_count_when_the_package_itself_imports_none(front, expected):
    folders = {
        "": front,
        "one/": "import a",
        "two/": "import b",
        "tests/": "import c",
        "_vendor/": "import d",
    }
    assert imported({f"pack/{folder}__init__.py": text for folder, text in folders.items()}) == expected


def test_the_modules_beside_such_subpackages_count_too():
    files = {"pack/__init__.py": "", "pack/layers.py": "import a", "pack/__main__.py": "import b"}
    assert imported(files) == imported({**files, "pack/vision/__init__.py": ""}) == ["a"]
