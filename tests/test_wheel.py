"""The package as pip installs it."""

import os
import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT

import autotune


def test_the_wheel_works_outside_the_checkout(tmp_path):
    for folder in ("autotune", "templates", "results"):
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path / "source")
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="source", check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("site")
    shutil.rmtree("source")

    script = """
import autotune, autotune.codegen.source
print(autotune.codegen.source.TEMPLATES)
print(len(autotune.query()))
print(autotune.tune("matmul", "9x8x7", trials=1, device="cpu")["status"][0])
"""
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path}
    shipped = len(autotune.query())
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == [str(tmp_path / "site/autotune/templates"), str(shipped), "ok"]
