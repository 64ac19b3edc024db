"""Wheels with small real libraries that link as PyTorch's extensions do, on an index that knows dates."""

import hashlib
import io
import json
import subprocess
import tarfile
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from support.binaries import container
from support.stub_wheels import stub, tag

OLD_SYMBOL, NEW_SYMBOL, STEADY_SYMBOL = "_ZN3c106beforeEv", "_ZN3c105afterEv", "_ZN2at6steadyEv"


def fatbin(*architectures, ptx=()):
    return container(*(f"sm_{each}" for each in architectures), *(f"compute_{each}" for each in ptx))


@cache
def library(*, links=(), needs=(), defines=(), data=b"", padding=0):
    """The bytes of a shared library. What it ``links`` need not exist."""
    source = [f"void {name}(void);" for name in needs] + [f"void {name}(void) {{}}" for name in defines]
    source += [f"void *uses[] = {{{', '.join(needs) or 0}}};", f"char padding[{padding + 1}] = {{1}};"]
    source += [
        f"const unsigned char data[] __attribute__((aligned(8))) = {{{','.join(map(str, data + b'0'))}}};"
    ]
    with tempfile.TemporaryDirectory() as folder:
        shared = ["cc", "-shared", "-fPIC", "-Wl,--no-as-needed", "-xc", "-", "-xnone"]
        others = []
        for name in links:
            others.append(Path(folder, name))
            others[-1].write_bytes(_empty(name))
        subprocess.run(
            [*shared, *others, "-o", f"{folder}/out"], input="\n".join(source), text=True, check=True
        )
        return Path(folder, "out").read_bytes()


@cache
def _empty(soname):
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(
            ["cc", "-shared", "-nostdlib", f"-Wl,-soname,{soname}", "-xc", "/dev/null", "-o", file.name],
            check=True,
        )
        return Path(file.name).read_bytes()


def extension(symbol=STEADY_SYMBOL, cuda=None, kernels=b""):
    links = ("libtorch_cpu.so", *([f"libcudart.so.{cuda}"] if cuda else []))
    return library(links=links, needs=(symbol,), data=kernels)


class Shelf:
    """Fills a ``world`` with two releases of torch, one for CUDA 12 and a later one for CUDA 13."""

    def __init__(self, world):
        self.world, self.dates = world, {}
        shelf, base = self, world.index._server.RequestHandlerClass

        class WithDates(base):
            def do_GET(self):
                name = unquote(self.path).removeprefix("/simple/").removesuffix("/")
                files = shelf._files(name) if self.path.endswith("/") and "/" not in name else []
                if not files:
                    return super().do_GET()
                page = json.dumps(
                    {"meta": {"api-version": "1.1"}, "name": name, "files": files, "versions": []}
                )
                return self._send(200, page.encode(), {"Content-Type": "application/vnd.pypi.simple.v1+json"})

        world.index._server.RequestHandlerClass = WithDates
        self.torch("2.10.0", "0.25.0", "12.8", OLD_SYMBOL, "2026-01-20")
        self.torch("2.14.0", "0.29.0", "13.0", NEW_SYMBOL, "2026-09-01")

    def _files(self, name):
        return [
            {
                "filename": path.name,
                "url": f"{self.world.index.url}/simple/{path.name}",
                "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
                "size": path.stat().st_size,
                "upload-time": f"{self.dates.get(path.name, '2026-10-01')}T00:00:00Z",
            }
            for path in sorted(self.world.pypi.glob(f"{name.replace('-', '_')}-*"))
        ]

    def torch(self, version, vision, cuda, symbol, date, requires=()):
        major = cuda.partition(".")[0]
        runtime = f"nvidia-cudnn-cu{major}"
        names = ("libcudnn.so.9", f"libcudart.so.{major}")
        self.add(runtime, "9.0", {f"nvidia/lib/{name}": library(data=major.encode()) for name in names})
        files = {"torch/lib/libtorch_cpu.so": library(defines=(symbol, STEADY_SYMBOL))}
        needs = [runtime, *requires]
        self.world.release(version, vision, cuda, sass=(70, 80, 90, 120), files=files, requires=needs)
        self.dates[f"torch-{version}-{tag()}.whl"] = date

    def add(self, name, version, files=None, *, date="2026-10-01", requires=(), platform=None):
        """``files`` may be the bytes of its one extension."""
        files = {f"{name.replace('-', '_')}/_C.so": files} if isinstance(files, bytes) else files
        kind = platform or (tag() if files else "py3-none-any")
        path = stub(self.world.pypi, name, version, tag=kind, requires=requires, files=files)
        self.dates[path.name] = date
        return path

    def source(self, name, version, files, *, date="2026-10-01"):
        stem = f"{name.replace('-', '_')}-{version}"
        path = self.world.pypi / f"{stem}.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            for member, text in files.items():
                info = tarfile.TarInfo(f"{stem}/{member}")
                info.size = len(text.encode())
                archive.addfile(info, io.BytesIO(text.encode()))
        self.dates[path.name] = date

    def backdate(self, path):
        """As if its files had been made before NumPy 2."""
        with zipfile.ZipFile(path) as wheel:
            members = {name: wheel.read(name) for name in wheel.namelist()}
        with zipfile.ZipFile(path, "w") as wheel:
            for name, data in members.items():
                wheel.writestr(zipfile.ZipInfo(name, (2022, 6, 1, 0, 0, 0)), data)
