"""How quick is DINOv2 here, beside the `transformers` model in PyTorch on the CPU?"""

import importlib.util
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, timing
from miml_jax.numerics.platforms import has_bfloat16
from miml_jax.sources.scenes import draw_scene
from miml_jax.vision.backbones import PATCH, dinov2
from miml_jax.vision.backbones.batching import calls_at_once

_PRECISIONS = {"float32": False, "bfloat16": True}


def _pytorch(half: bool) -> Callable[[np.ndarray], np.ndarray]:
    import torch
    from transformers import Dinov2Model

    kind = torch.bfloat16 if half else torch.float32
    model = Dinov2Model.from_pretrained(dinov2.fetch_weights(), use_kernels=False).to(kind).eval()

    def tokens(tile: np.ndarray) -> np.ndarray:
        pixels = (tile / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        with torch.inference_mode():
            found = model(torch.from_numpy(pixels).permute(2, 0, 1)[None].to(kind))
        return found.last_hidden_state[0, 1:].float().numpy()

    return tokens


def _in_batches(backbone: Callable[[np.ndarray], np.ndarray], tile: np.ndarray) -> np.ndarray:
    """An accelerator is called from many threads, as it is for a folder."""
    with ThreadPoolExecutor(count := max(calls_at_once(), 1)) as threads:
        return [*threads.map(backbone, [tile] * count)].pop()


def measure(sides: tuple[int, ...], peers: bool = True) -> list[dict[str, Any]]:
    """The sides take turns, so that a busy spell slows them alike."""
    ours = {name: dinov2.load_transformer(half=half) for name, half in _PRECISIONS.items()}
    methods: dict[str, Any] = {
        f"miml-jax, {name}": partial(_in_batches, partial(dinov2.tile_tokens, transformer))
        for name, transformer in ours.items()
    }
    if peers and importlib.util.find_spec("transformers"):
        # Where bfloat16 is emulated, PyTorch takes many times as long with it.
        kinds = list(_PRECISIONS.items())[: 1 + has_bfloat16()]
        methods |= {f"PyTorch, {name}": _pytorch(half) for name, half in kinds}
    rows = []
    for side in sides:
        tile = dinov2.resize(draw_scene(0, 0)[0], (side * PATCH,) * 2)
        tokens = {name: method(tile).reshape(side**2, -1) for name, method in methods.items()}
        # Of three calls in a row, the first may meet the other library's threads still spinning.
        turns = [
            [timing.warm_seconds(partial(method, tile), 3) for method in methods.values()]
            for _ in range(3)
        ]
        unit = {name: x / np.linalg.norm(x, axis=1, keepdims=True) for name, x in tokens.items()}
        for name, seconds in zip(methods, np.median(turns, axis=0), strict=True):
            count = max(calls_at_once(), 1) if name.startswith("miml") else 1
            cosine = np.sum(unit[name] * unit["miml-jax, float32"], axis=1).mean()
            row = {"patches": f"{side**2:,}", "method": name, "seconds a tile": seconds / count}
            rows.append(row | {"cosine to float32": f"{cosine:.5f}"})
    return rows


def experiment() -> None:
    sides = (3,) if common.TINY.value else (21, 42)
    rows = common.cell("speed_backbone", {}, partial(measure, sides, not common.TINY.value))
    figure = Figure((7, 3), layout="constrained")
    axes = figure.subplots()
    axes.barh([f"{r['patches']}: {r['method']}" for r in rows], [r["seconds a tile"] for r in rows])
    axes.set(xlabel="seconds a tile")
    common.write_table("speed_backbone", rows)
    common.write_figure("speed_backbone", figure)


if __name__ == "__main__":
    common.launch(experiment)
