"""An accelerator's branches, run on the CPU, give what the CPU's own do."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import miml_jax as miml
from miml_jax.active import paper_voi
from miml_jax.msk import learner as msk
from miml_jax.numerics import platforms
from miml_jax.numerics.one_kernel import one_kernel
from miml_jax.questions import open_questions
from miml_jax.sources.scenes import draw_scene
from miml_jax.vision.backbones import dinov2
from miml_jax.vision.backbones.batching import Batcher
from tests.toy import blobs, tags_only


def tiny_transformer():
    random, width = np.random.default_rng(0), 8
    linear = {f"attention.attention.{part}": width for part in ("query", "key", "value")}
    linear |= {"attention.output.dense": width, "mlp.fc1": width, "mlp.fc2": width}
    shapes = {f"{name}.weight": (inputs, width) for name, inputs in linear.items()}
    vectors = [
        *(f"{name}.bias" for name in (*linear, "norm1", "norm2")),
        "norm1.weight",
        "norm2.weight",
    ]
    shapes |= dict.fromkeys([*vectors, "layer_scale1.lambda1", "layer_scale2.lambda1"], width)
    shapes = {f"encoder.layer.0.{name}": shape for name, shape in shapes.items()}
    shapes |= {
        "embeddings.patch_embeddings.projection.weight": (12, width),
        "embeddings.cls_token": (1, width),
    }
    shapes |= dict.fromkeys(
        ["embeddings.patch_embeddings.projection.bias", "layernorm.weight", "layernorm.bias"], width
    )
    weights = {name: np.float32(random.normal(0, 0.4, shape)) for name, shape in shapes.items()}
    config = {"patch_size": 2, "num_attention_heads": 2, "num_hidden_layers": 1}
    return dinov2.Transformer(weights, np.float32(random.normal(size=(4, 4, width))), config)


def results():
    bags, truth = blobs(10, 2, noise=1.0)
    known, key = tags_only(truth), jax.random.key(0)
    fit = msk.fit_in_full(bags, known, msk.Settings(rounds=1))
    options = paper_voi.Options(0, 0, 0, 1, 2)
    drops = paper_voi.risk_drops(
        fit, bags, known, open_questions(bags, known), key, options=options
    )
    transformer, random = tiny_transformer(), np.random.default_rng(0)
    tiles = [random.integers(255, size=(6, 4 + 2 * (n % 2), 3), dtype=np.uint8) for n in range(12)]
    with ThreadPoolExecutor(12) as threads:
        tokens = [
            x.ravel() for x in threads.map(lambda x: dinov2.tile_tokens(transformer, x), tiles)
        ]
    run = miml.load_run(Path(__file__).parent / "stored/2/pixels")
    image = np.tile(draw_scene(0)[0], (1, 4, 1))  # of three windows
    return {
        "painted": run.probabilities(image).mean(axis=0),
        "svm": fit.model.posteriors(bags.features),
        "regions": drops.region / 100,
        "segmentations": drops.segmentation / 100,
        "mtml": miml.fit(bags, truth, "mtml").posteriors(bags.features),
        "gains": miml.gains(miml.start(bags, known)).region,
        "tokens": np.concatenate(tokens),
    }


@pytest.mark.slow
def test_both_branches_give_the_same_results(tmp_path):
    """In a process of its own, since compiled programs remember their branch."""
    program = f"""
import numpy, tests.conftest, miml_jax.numerics.platforms, tests.test_accelerator as own
miml_jax.numerics.platforms._platform = lambda: "gpu"
numpy.savez({str(tmp_path / "found.npz")!r}, **own.results())
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent.parent, check=True)
    with np.load(tmp_path / "found.npz") as found:
        for name, expected in results().items():
            np.testing.assert_allclose(found[name], expected, atol=0.02, err_msg=name)


def test_waiting_calls_go_in_batches_to_every_device_and_hear_of_a_failure(monkeypatch):
    monkeypatch.setattr(platforms, "_platform", lambda: "gpu")
    batches, go = [], threading.Event()

    def run(device, items):
        go.wait()
        batches.append((device, items))
        return [10 // item for item in items]

    batcher = Batcher(run)
    with ThreadPoolExecutor(10) as threads:
        found = [threads.submit(batcher, item % 2, item) for item in range(1, 11)]
        while len(batcher._waiting) + 2 < 10:
            time.sleep(0.01)
        go.set()
    assert [one.result() for one in found] == [10 // item for item in range(1, 11)]
    assert {device for device, _ in batches} == set(jax.local_devices()) and len(batches) == 4
    assert all(len({item % 2 for item in items}) == 1 for _, items in batches)
    with pytest.raises(ZeroDivisionError):
        batcher(0, 0)


def test_a_kernel_may_ignore_an_argument_and_be_mapped_twice():
    def count(start, limit, unused):
        return jax.lax.while_loop(lambda x: x < limit, lambda x: 2 * x, start)

    inner = jax.vmap(one_kernel(count), (0, None, None))
    found = jax.jit(jax.vmap(inner, (None, 0, 0)))(
        np.float32([1, 3]), np.float32([5, 20]), np.ones((2, 3))
    )
    assert found.tolist() == [[8, 6], [32, 24]]
