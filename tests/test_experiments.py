"""Every script runs at its tiny setting, and leaves a table."""

import runpy
import sys
from pathlib import Path

import jax
import pytest
from absl import flags

from miml_jax.sources.scenes import write_scenes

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


def forget_the_scripts():
    for name in [name for name in sys.modules if name.startswith("experiments")]:
        del sys.modules[name]
    for module, defined in list(flags.FLAGS.flags_by_module_dict().items()):
        for flag in list(defined) if "experiments" in module else ():
            delattr(flags.FLAGS, flag.name)
    flags.FLAGS.unparse_flags()


@pytest.fixture
def launch(monkeypatch):
    """Runs a script in this process, where it shares compiled programs, but with its own flags."""

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        with pytest.raises(SystemExit) as end:
            runpy.run_module(f"experiments.{script}", run_name="__main__", alter_sys=True)
        return end.value.code

    forget_the_scripts()  # other tests import some
    yield run
    forget_the_scripts()
    jax.config.update("jax_enable_compilation_cache", True)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_tiny_run(script, out, launch):
    before = set(out.glob("tiny/*.*"))
    assert not launch(script, "--tiny", "--seeds=1", f"--out={out}")
    written = set(out.glob("tiny/*.*")) - before
    assert ".csv" in {path.suffix for path in written}
    assert all(len(path.read_bytes().splitlines()) > 1 for path in written)


@pytest.mark.slow
def test_the_curves_from_the_public_library_alone(launch, tmp_path, capsys):
    write_scenes(tmp_path, count=8)
    given = {"images": "images", "masks": "masks", "classes": "classes.csv", "out": "curves.png"}
    paths = (f"--{flag}={tmp_path / name}" for flag, name in given.items())
    script = (ROOT / "experiments/effort/library_curves.py").read_text("utf-8")
    assert len(script.splitlines()) < 60 and "from miml_jax" not in script
    assert not launch("effort.library_curves", *paths, "--features=filters", "--budget=90")
    assert capsys.readouterr().out.count("±") == 6 and (tmp_path / "curves.png").exists()
