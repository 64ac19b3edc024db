"""Project files as people write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchup import UsageError

WHL = "http://127.0.0.1:9/whl"
PACKAGE = "[project]\nname = 'mine'\nversion = '1'\n"


def others(plan):
    return [
        line for line in plan.requirements if not line.startswith(("torch=", "torchvision=", "torchaudio="))
    ]


def chosen(plan):
    return plan.build.torch, plan.build.cuda


def test_a_requirements_file_with_everything(planned, tmp_path):
    plan = planned(
        {
            "requirements.txt": f"""
                --extra-index-url {WHL}/cu118  # for torch
                -r more/base.txt
                -c limits.txt
                torch
                Some_Thing[fast] >= 1.0, \\
                    <2
                pywin32; sys_platform == "win32"
                triton ; platform_machine == 'x86_64'
                -e .[train]
                -e git+https://example.org/a/clip.git@main#egg=clip
                https://example.org/plain-1.0-py3-none-any.whl
                """,
            "more/base.txt": "-r deeper.txt\n",
            "more/deeper.txt": "einops==0.8.0 --hash=sha256:00\n",
            "limits.txt": "torch<2.6\nunused==1\n",
            "pyproject.toml": PACKAGE + "[project.optional-dependencies]\ntrain = ['wandb']\nx = ['no']",
        }
    )
    assert chosen(plan) == ("2.5.1", "11.8")
    assert others(plan) == [
        "einops==0.8.0",
        "some-thing[fast]<2,>=1.0",
        "triton",
        f"-e {tmp_path}[train]",
        "clip @ git+https://example.org/a/clip.git@main#egg=clip",
        "plain @ https://example.org/plain-1.0-py3-none-any.whl",
        "wandb",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "name, text",
    [
        ("requirements.txt", "# café\nTorch == 2.4.1+cu118\neinops\n"),
        ("environment.yml", "# café\ndependencies:\n- pytorch=2.4.1\n- pytorch-cuda=11.8\n- einops\n"),
        ("pyproject.toml", f"# café\n{PACKAGE}dependencies = ['torch==2.4.1+cu118', 'einops']\n"),
    ],
)
def test_files_saved_on_windows(planned, name, text, encoding):
    plan = planned({name: text.replace("\n", "\r\n").encode(encoding)})
    assert (chosen(plan), others(plan)) == (("2.4.1", "11.8"), ["einops"])


def test_markers_are_the_targets_and_not_this_machines(planned):
    text = (
        "arm; platform_machine == 'aarch64'\nintel; 'x86' in platform_machine\nold; python_version < '3.11'"
    )
    assert others(planned(text, on="gh200")) == ["arm"]
    assert others(planned(text, python="3.10")) == ["intel", "old"]


UV_PROJECT = f"""{PACKAGE}
dependencies = ["torch==2.6.0", "local"]
[project.optional-dependencies]
old = ["torch"]
eval = ["scipy"]
all = ["mine[eval]"]
[dependency-groups]
lint = ["ruff"]
dev = ["pytest", {{include-group = "lint"}}]
[tool.uv.sources]
torch = [{{index = "cu118", extra = "old"}}]
local = {{git = "https://example.org/local", tag = "v1"}}
[[tool.uv.index]]
name = "cu118"
url = "{WHL}/cu118"
explicit = true
"""


def test_extras_groups_and_uvs_sources(planned):
    files, local = {"pyproject.toml": UV_PROJECT}, "local @ git+https://example.org/local@v1"
    plain = planned(files)
    assert others(plain) == [local]
    assert plain.build.cuda != "11.8"
    assert chosen(planned(files, ".[old]")) == ("2.6.0", "11.8")
    assert others(planned(files, extras=["all"], groups=["dev"])) == [local, "scipy", "pytest", "ruff"]
    with pytest.raises(UsageError, match="no extra named 'gpu'") as error:
        planned(files, extras=["gpu"])
    assert error.value.hint == "it has all, eval, old"


RIVALS = """
    [project]
    name = "chat"
    requires-python = "==3.10.*"
    optional-dependencies = { cpu = ["torch"], gpu = ["torch"] }
    [tool.uv]
    conflicts = [[{ extra = "cpu" }, { extra = "gpu" }]]
    sources.torch = [{ index = "cpu", extra = "cpu" }, { index = "cuda", extra = "gpu" }]
    index = [
        { name = "cuda", url = "http://127.0.0.1:9/whl/cu128" },
        { name = "cpu", url = "http://127.0.0.1:9/whl/cpu" },
    ]
"""


def test_extras_that_exclude_each_other(planned):
    with pytest.raises(
        UsageError, match=r"pyproject\.toml:7: --extra cpu and --extra gpu exclude each other"
    ):
        planned({"pyproject.toml": RIVALS}, extras=["gpu", "cpu"])
    for extra in ("cpu", "gpu"):
        notes = planned({"pyproject.toml": RIVALS}, extras=[extra]).warnings
        assert any("names the CPU-only build" in note for note in notes) == (extra == "cpu")


def test_no_python_is_advised_that_the_project_rules_out(planned):
    assert "other-python" not in [
        way.id for way in planned({"pyproject.toml": RIVALS}, extras=["gpu"]).ways_forward
    ]


def test_poetry(planned):
    text = f"""
        [tool.poetry]
        name = "mine"
        [tool.poetry.dependencies]
        python = ">=3.9,<3.11"
        torch = {{version = "~2.3", source = "gpu"}}
        einops = "^0.7"
        jax = {{version = "*", optional = true}}
        pywin32 = {{version = "*", platform = "win32"}}
        [tool.poetry.group.test.dependencies]
        pytest = "8.0.0"
        [[tool.poetry.source]]
        name = "gpu"
        url = "{WHL}/cu118"
        priority = "explicit"
        """
    plan = planned({"pyproject.toml": text}, groups=["test"])
    assert (plan.python, chosen(plan)) == ("3.10", ("2.3.1", "11.8"))
    assert others(plan) == ["einops<0.8,>=0.7", "pytest==8.0.0"]


def test_a_conda_environment(planned):
    text = """
        dependencies:
          - python=3.10.4
          - pytorch::pytorch=2.1
          - cudatoolkit=11.8.0
          - ffmpeg
          - libpng=1.6
          - opencv >= 4.5
          - scipy=1.11
          - pip
          - pip:
              - -r more.txt
        """
    plan = planned({"environment.yml": text, "more.txt": "timm"})
    assert (plan.python, chosen(plan)) == ("3.10", ("2.1.2", "11.8"))
    assert others(plan) == ["timm", "opencv-python>=4.5", "scipy==1.11.*", "numpy<2"]
    assert any("left out: ffmpeg, libpng" in note for note in plan.warnings)


def test_conda_chooses_a_python_to_suit_the_pins(planned):
    plan = planned({"environment.yml": "dependencies: [python>=3.8, pytorch=1.9.1]"})
    assert (plan.python, plan.build.torch) == ("3.9", "1.9.1")


CONDA = "dependencies:\n- python=3.9\n- from-conda\n"


@pytest.mark.parametrize(
    "files, expected",
    [
        ({"Requirements.txt": "a", "requirements-dev.txt": "b"}, ["a"]),
        ({"requirements/gpu.txt": "a", "requirements/docs.txt": "b"}, ["a"]),
        ({"pip_requirements.txt": "a"}, ["a"]),
        ({"env/fold.yml": CONDA, "env/model.yml": "layers: 3"}, ["from-conda"]),
        ({"requirements.txt": "a", "environment.yml": CONDA}, ["a"]),
        (
            {"requirements.txt": "a", "environment.yml": CONDA + "- pip:\n  - -r requirements.txt"},
            ["a", "from-conda"],
        ),
        ({"pyproject.toml": PACKAGE + "dependencies = ['a']", "requirements-gpu.txt": "b"}, ["a"]),
        (
            {"pyproject.toml": "[tool.black]", "setup.cfg": "[options]\ninstall_requires =\n  a\n  b"},
            ["a", "b"],
        ),
        ({"setup.py": "NEEDS = ['a'] + ['b']\nsetup(install_requires=NEEDS)"}, ["a", "b"]),
        ({"setup.py": "setup(install_requires=read('deps/req.txt'))", "deps/req.txt": "a"}, ["a"]),
    ],
)
def test_what_speaks_for_a_folder(planned, files, expected):
    assert others(planned(files, ".")) == expected


def test_a_folder_with_several_lists_leaves_the_choice(planned):
    with pytest.raises(UsageError, match=r"several lists.*requirements/pt13.txt, requirements/pt2.txt"):
        planned({"requirements/pt13.txt": "a", "requirements/pt2.txt": "a"}, ".")


def test_the_python_of_an_unread_environment_file_is_a_fallback(planned):
    assert planned({"requirements.txt": "torch==2.0.1", "conda.yaml": CONDA}, ".").python == "3.11"
    plan = planned({"requirements.txt": "torch==1.13.1"}, ".")
    assert (plan.python, plan.build.torch) == ("3.9", "1.13.1")
    assert any("conda.yaml were not read" in note for note in plan.warnings)


@pytest.mark.parametrize(
    "name, text, line, cause",
    [
        ("requirements.txt", "a\n\nnumpy=1.2", 3, "a pin needs =="),
        ("requirements.txt", "a\npip install b", 2, "it is a command"),
        ("requirements.txt", "a\n<<<<<<< HEAD", 2, "merge conflict"),
        ("requirements.txt", "a\n--no-such-option", 2, "no such option"),
        ("requirements.txt", "a\n-r missing.txt", 2, "missing.txt"),
        ("requirements.txt", "a\n-r requirements.txt", 2, "includes itself"),
        ("requirements.txt", "a \\\n >=1\nb; os ==", 3, "not a requirement"),
        ("requirements.txt", "a\n./nowhere", 2, "does not exist"),
        ("requirements.txt", "a\nhttps://example.org/b.whl", 2, "wheel filename"),
        ("pyproject.toml", "[project]\nname = 'a'\ndependencies = ['b'\n[tool]", 4, "not TOML"),
        ("pyproject.toml", "[project]\ndependencies = [\n'a',\n'b>>1',\n]", 4, "not a requirement"),
        ("pyproject.toml", "[project]\nname = 'a'\ndependencies = 'b'", 3, "must be a list"),
        (
            "pyproject.toml",
            "[project]\ndependencies = ['a']\n[tool.uv.sources]\na = {index = 'x'}",
            4,
            "no index",
        ),
        ("pyproject.toml", "[tool.poetry.dependencies]\na = '1'\nb = '^^'", 3, "not a version range"),
        ("environment.yml", "dependencies:\n  - a\n\t- b", 3, "not YAML"),
        ("environment.yml", "dependencies:\n  - a\n  - pip: b", 3, "must be a list"),
        ("environment.yml", "dependencies:\n  - pip:\n    - a\n    - b=1", 4, "a pin needs =="),
        ("setup.py", "import os\nprint 'a'", 2, "not Python 3"),
    ],
)
def test_a_malformed_file_gets_its_line_and_cause(planned, name, text, line, cause):
    with pytest.raises(UsageError, match=f"^{name}:{line}: .*{cause}"):
        planned({name: text})


@pytest.mark.parametrize(
    "name, text",
    [
        ("requirements.txt", "a\n" * 1_100_000),
        ("requirements.txt", "a; " + "(" * 5000 + "os_name == 'a'" + ")" * 5000),
        ("pyproject.toml", "a = " + "[" * 5000 + "]" * 5000),
        ("environment.yml", "dependencies: " + "[" * 2000 + "]" * 2000),
    ],
    ids=["size", "marker", "toml", "yaml"],
)
def test_input_past_the_limits_is_refused(planned, name, text):
    with pytest.raises(UsageError, match=r"larger than|nested"):
        planned({name: text})


def test_nothing_in_a_project_is_run(planned, tmp_path):
    mark = tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w')\n"
    plan = planned(
        {
            "requirements.txt": f"-e .\n./backend\nx @ https://example.org/$(touch${{IFS}}{mark}).zip",
            "setup.py": code + "setup(name='mine', install_requires=computed())",
            "backend/pyproject.toml": "[build-system]\nbuild-backend = 'own'\nbackend-path = ['.']",
            "backend/own.py": code,
        }
    )
    assert any("mine works out its dependencies in code" in note for note in plan.warnings)
    with pytest.raises(UsageError, match=r"must be a list|was expected"):
        planned({"environment.yml": f"dependencies:\n- !!python/object/apply:open ['{mark}', w]"})
    assert not mark.exists()


GOOD = {
    "requirements.txt": f"-f {WHL}/cu118\ntorch==2.4.1+cu118 ; os_name != 'nt'\na[b] @ https://example.org/a.zip\n",
    "pyproject.toml": UV_PROJECT,
    "environment.yml": "dependencies:\n- python=3.9\n- pytorch>=2,<3\n- cudatoolkit=11.8\n- pip:\n  - a==1\n",
}


@settings(max_examples=40)
@given(
    st.sampled_from(sorted(GOOD)),
    st.integers(0, 999),
    st.integers(0, 3),
    st.text("=<[]{}'\"@;:#-.*/\\ \n1a", max_size=3),
)
def test_a_damaged_file_gives_a_plan_or_names_itself(planned, name, at, cut, junk):
    at %= len(GOOD[name])
    try:
        plan = planned({name: GOOD[name][:at] + junk + GOOD[name][at + cut :]})
    except UsageError as error:
        assert name in error.message or "no list of dependencies" in error.message
    else:
        assert plan.build or name in plan.summary
