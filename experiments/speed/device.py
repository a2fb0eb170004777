"""Checks the default device: first its results against the CPU's, and then its speed.

It needs no data and no network, and uses DINOv2 only if its weights are at hand. Each part has a
process of its own, as an accelerator may serve only one at a time. Parts that would end after
`--minutes` are stopped, and said to be.
"""

import multiprocessing
import os
import pickle
import signal
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure

import miml_jax as miml
from experiments.helpers import common, timing
from experiments.helpers.generated_bags import generate_bags
from experiments.speed import backbone, large_folder, predict, start, svm
from miml_jax.bags import UNLABELLED
from miml_jax.errors import InputError
from miml_jax.io.labelled import open_folder
from miml_jax.sources.scenes import draw_scene, write_scenes
from miml_jax.vision.backbones import dinov2

MINUTES = flags.DEFINE_float("minutes", 9.5, "The time that all parts have together.")
_TOLERANCE = 0.01  # of the mean difference from the CPU's result, over that result's mean size


def _features() -> str:
    try:
        dinov2.fetch_weights()
    except InputError:
        return "filters"
    return "dinov2"


def _network_outputs() -> Any:
    """After one step, since a new network gives zeros."""
    image, labels = (np.asarray(x)[None, :96, :96] for x in draw_scene(0, 0)[:2])
    batch = miml.network.Batch(image, labels[..., None], np.ones((*labels.shape, 1), np.float32))
    state = miml.network.start_training(miml.network.init(jax.random.key(0), labels.max() + 1))
    return miml.network.apply(jax.jit(miml.network.train_step)(state, batch)[0].network, image)


def _results() -> dict[str, Any]:
    bags, truth = generate_bags(48, classes=4, regions=4, features=8)
    tags = truth._replace(regions=np.full_like(truth.regions, UNLABELLED))
    learners = ("ridge",) if common.TINY.value else ("ridge", "paper-msk", "mtml", "mlmil")
    found = {name: miml.fit(bags, tags, name).posteriors(bags.features) for name in learners}
    found["voi's gains"] = miml.gains(miml.start(bags, miml.starting_tags(truth, 0))).region
    found["a network's outputs"] = _network_outputs()
    if _features() == "dinov2" and not common.TINY.value:
        tokens = dinov2.patch_tokens(dinov2.load_transformer(half=False), draw_scene(0, 0)[0])
        found["DINOv2"] = tokens
    return jax.device_get(found) | {"device": jax.devices()[0].device_kind}


def _svm(size: int) -> dict[str, float]:
    bags, truth = generate_bags(2 * size, classes=21, regions=1, features=384, noise=4.0)
    rows = svm.compare(bags.features[:, 0], truth.regions[:, 0], size)
    return {
        f"{row['method']}, {when}": row[when] for row in rows for when in ("cold, s", "warm, s")
    }


def _mtml(size: int, classes: int) -> dict[str, float]:
    bags, truth = generate_bags(size // 10, classes)
    tags = truth._replace(regions=np.full_like(truth.regions, UNLABELLED))
    return {f"{size} instances, s": timing.timed(partial(miml.fit, bags, tags, "mtml"))[0]}


def _runs(count: int, budget: float) -> dict[str, float]:
    bags, truth = generate_bags(200, classes=14, features=64)
    empty = miml.start(bags, miml.unannotated(bags, 14), capacity=128)

    def one(seed: Any) -> Any:
        person, key = miml.simulated_annotator(truth, seed), jax.random.key(seed)
        state = miml.revise(empty, miml.starting_tags(truth, seed))
        return miml.run(state, key, person, miml.voi, budget, steps=int(budget / 3))[1].spent

    compiled = jax.jit(jax.vmap(one)).lower(np.arange(count)).compile()
    return {
        f"a run of {count} mapped, s": timing.timed(partial(compiled, np.arange(count)))[0] / count
    }


def _backbone() -> dict[str, float]:
    rows = backbone.measure((21,), peers=False) if _features() == "dinov2" else []
    return {f"{row['method']}, s a tile": row["seconds a tile"] for row in rows}


def _predict(scenes: Path) -> dict[str, float]:
    source = open_folder(scenes / "images", scenes / "masks", None, scenes / "classes.csv")
    run = predict.fitted(source, _features(), scenes / "cache")
    return predict.measure(run, source.folder, source.names[:8])


def _network(scenes: Path) -> dict[str, float]:
    given = [f"--{name}={scenes / name}" for name in ("images", "masks")]
    given += [f"--classes={scenes / 'classes.csv'}", f"--cache={scenes / 'cache'}"]
    if common.miml(["fit", *given, f"--features={_features()}", f"--out={scenes / 'run'}"]):
        raise SystemExit("`miml fit` has failed.")
    train = partial(miml.train, scenes / "run", scenes / "quick", quick=True, steps=200)
    seconds, found = timing.timed(train)
    own, other = found.seconds
    return {"200 steps, s": seconds, "an image, s": own, "times the kernel's speed": other / own}


def _first_question(scenes: Path) -> dict[str, float]:
    return start.measure(scenes / "images", 1000, _features(), 8)


def _child(work: Callable[[], Any], platform: str | None, result: Path) -> None:
    os.setsid()  # so that a server of its own can be stopped with it
    if platform:
        jax.config.update("jax_platforms", platform)
    flags.FLAGS.mark_as_parsed()
    common.enable_compile_cache()
    result.write_bytes(pickle.dumps(work()))


def _apart(work: Callable[[], Any], deadline: float, platform: str | None = None) -> Any:
    """None if it fails, or is stopped at the `deadline`."""
    if common.TINY.value:
        return work()
    with tempfile.TemporaryDirectory() as scratch:
        given = work, platform, (result := Path(scratch, "result"))
        process = multiprocessing.get_context("spawn").Process(target=_child, args=given)
        if (left := deadline - time.monotonic()) > 10:
            process.start()
            process.join(left)
            if process.is_alive() and process.pid:
                os.killpg(process.pid, signal.SIGKILL)
        return pickle.loads(result.read_bytes()) if result.exists() else None


def _agreement(deadline: float) -> list[dict[str, Any]]:
    ours, theirs = _apart(_results, deadline), _apart(_results, deadline, "cpu")
    if not (ours and theirs):
        raise SystemExit("The results could not be computed.")
    device, rows = ours.pop("device"), []
    for name, found in ours.items():
        gap = float(np.abs(found - theirs[name]).mean() / np.abs(theirs[name]).mean())
        row = {"device": device, "result": name, "difference": gap}
        rows.append(row | {"agrees": gap < _TOLERANCE})
    return rows


def experiment() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    deadline, rows = time.monotonic() + 60 * MINUTES.value, []
    common.write_table("device_results", agreement := _agreement(deadline))
    with tempfile.TemporaryDirectory() as scratch:
        write_scenes(scenes := Path(scratch), count=16)
        parts: dict[str, Callable[[], Any]] = {
            "backbone": _backbone,
            "predict": partial(_predict, scenes),
            "quick network": partial(_network, scenes),
            "SVM": partial(_svm, 3000),
            "vmapped runs": partial(_runs, 16, 150.0),
            "MTML": partial(_mtml, 10_000, 28),
            "first question": partial(_first_question, scenes),
            "large folder": partial(large_folder.measure, scenes, 10_000, 20, 9),
        }
        for name, work in (
            {"runs": partial(_runs, 2, 9.0)} if common.TINY.value else parts
        ).items():
            found = _apart(work, deadline)
            pairs = {"failed, or out of time": ""} if found is None else found
            rows += [{"part": name, "measure": key, "value": value} for key, value in pairs.items()]
    common.write_table("device_speed", rows)
    figure = Figure((6, 2.5), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["result"] for row in agreement], [row["difference"] for row in agreement])
    axes.set(xlabel="relative difference from the CPU")
    common.write_figure("device_results", figure)
    if not all(row["agrees"] for row in agreement):
        raise SystemExit("The device's results differ from the CPU's.")


if __name__ == "__main__":
    common.launch(experiment)
