"""Every script runs at its tiny setting, and leaves a table and a figure."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted(
    f"{p.parent.name}.{p.stem}"
    for p in ROOT.glob("experiments/*/*.py")
    if "launch(" in p.read_text() and p.stem != "common"
)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One folder for all, so that they share their prepared scenes and their cells."""
    return tmp_path_factory.mktemp("results")


@pytest.mark.parametrize("script", SCRIPTS)
def test_tiny_run(script, out):
    before = set(out.glob("tiny/*.*"))
    command = [sys.executable, "-m", f"experiments.{script}", "--tiny", "--seeds=1", f"--out={out}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    written = set(out.glob("tiny/*.*")) - before
    assert {".csv", ".png"} <= {path.suffix for path in written}
    assert all(len(path.read_bytes().splitlines()) > 1 for path in written)
