"""Two processes of two devices each describe and paint a folder as one process does."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from miml_jax.cli.processes import place_on_node
from miml_jax.io.bags_file import load_dataset
from miml_jax.sources.scenes import write_scenes
from miml_jax.store.checkpoint import load_run


def together(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "miml_jax", *map(str, arguments), address, "--processes=2"]
    options = {"env": os.environ | {"JAX_NUM_CPU_DEVICES": "2"}, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([*command, f"--process={i}"], **options) for i in range(2)]
    try:
        said = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0] and said[0] and not said[1]


@pytest.mark.slow
def test_fit_predict_and_prepare(tmp_path, miml):
    write_scenes(tmp_path, count=8)
    images, alone, shared = ("--images", tmp_path / "images"), tmp_path / "one", tmp_path / "two"
    given = *images, "--masks", tmp_path / "masks", "--classes", tmp_path / "classes.csv"
    commands = {
        "run": ("fit", *given, "--features=filters"),
        "masks": ("predict", *images, "--run", alone / "run"),
        "a.bags": ("prepare", *given, "--features=multimodal"),
    }
    for name, command in commands.items():
        assert miml(*command, "--out", alone / name)[0] == 0
        together(*command, "--out", shared / name)
    assert sorted(path.name for path in shared.iterdir()) == sorted(commands)
    one, two = (load_run(out / "run").model for out in (alone, shared))
    np.testing.assert_allclose(*(own.posteriors(one.landmarks) for own in (one, two)), atol=1e-3)
    for path in (alone / "masks").glob("*.png"):
        assert path.read_bytes() == (shared / "masks" / path.name).read_bytes()
    bags = (load_dataset(out / "a.bags").bags.features for out in (alone, shared))
    np.testing.assert_array_equal(*bags)


def test_processes_on_one_node_take_a_gpu_each():
    with (
        place_on_node("a:1") as first,
        place_on_node("a:1") as second,
        place_on_node("b:1") as other,
    ):
        assert (first, second, other) == (0, 1, 0)
    with place_on_node("a:1") as again:
        assert again == 0
