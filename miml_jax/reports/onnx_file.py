"""Writes a quick network as an ONNX graph, from an image's own values to its mask."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from miml_jax.errors import InputError
from miml_jax.io.bands import Scaling, scaling_in
from miml_jax.io.files import replacing
from miml_jax.io.outputs import claim_file
from miml_jax.network import layers
from miml_jax.network.model import Model
from miml_jax.store.checkpoint import Run
from miml_jax.vision import tiles
from miml_jax.vision.backbones import PATCH
from miml_jax.vision.network_windows import PADDING

_OPSET, _IR_VERSION = 18, 8
_FLOAT, _BYTE, _LONG = 1, 2, 7  # ONNX's numbers for these types


class _Graph:
    """Gathers nodes. A value is its name, and anything else that is passed becomes a constant."""

    def __init__(self, onnx: Any) -> None:
        self._onnx, self.nodes, self.constants = onnx, list[Any](), list[Any]()

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"constant{len(self.constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        given, name = list(map(self._named, inputs)), name or f"value{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, given, [name], **attributes))
        return name

    def convolved(self, layer: layers.Layer, x: str, side: int = 3, stride: int = 1) -> str:
        kernel = np.reshape(layer.matrix, (side, side, -1, len(layer.bias))).transpose(3, 2, 0, 1)
        pads = [(side - stride) // 2] * 4
        return self("Conv", x, kernel, layer.bias, strides=[stride] * 2, pads=pads)

    def repeated(self, x: str, times: int = 2) -> str:
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self("Resize", x, "", np.array([1, 1, times, times], float), mode="nearest", **rule)

    def resized(self, x: str, size: str, mode: str) -> str:
        """As Pillow does it."""
        sizes = self("Concat", self("Shape", x, end=2), size, axis=0)
        rule: dict[str, Any] = {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
        return self("Resize", x, "", "", sizes, mode=mode, **rule)


def _planes(graph: _Graph, scaling: Scaling) -> str:
    """`bands.planes_of`, as `[1, plane, height, width]`."""
    counts = np.arange(1, max(scaling.bands, 3) + 1)
    by_count = np.array([[*scaling.shown_of(count), *scaling.extra()] for count in counts.tolist()])
    row = graph(
        "Sub", graph("Min", graph("Squeeze", graph("Shape", "image", start=2)), counts[-1]), 1
    )
    bands = graph("Gather", np.minimum(by_count, counts[:, None] - 1), row)
    picked = graph("Gather", "image", bands, axis=2)
    if scaling.range:
        low, high = map(float, scaling.range)
        ends = np.array([(0, 255)] * 3 + [(-1e6, 1e6)] * len(scaling.extra()), float).T
        scaled = graph("Mul", graph("Sub", picked, low), 255 / (high - low))
        picked = graph("Min", graph("Max", scaled, ends[0]), ends[1])
    picked = graph("Mul", picked, graph("Gather", 1.0 * (by_count < counts[:, None]), row))
    return graph("Unsqueeze", graph("Transpose", picked, perm=[2, 0, 1]), [0])


def _filtered_size(graph: _Graph, size: str, scale: float | None) -> str:
    """`PixelDescriber.filtered_size`."""
    sides = graph("Cast", size, to=_FLOAT)
    patches = graph("Div", graph("ReduceProd", sides), float(PATCH**2))
    ends = map(float, (tiles.USUAL_PATCHES, tiles.LARGE_PATCHES))
    wanted = graph("Clip", graph("Div", patches, tiles.LARGE_SHRINK**2.0), *ends)
    own = float(scale) if scale else graph("Sqrt", graph("Div", wanted, patches))
    shrunk = graph("Mul", sides, graph("Min", graph("Mul", own, 2.0), 1.0))
    return graph("Cast", graph("Max", graph("Round", shrunk), 1.0), to=_LONG)


def _outputs(graph: _Graph, network: layers.Network, planes: str, size: str) -> str:
    """`network.apply`, padded and cut as in `network_windows`."""
    spare = graph("Mod", graph("Neg", size), [PADDING * network.cell])
    padded = graph("Pad", planes, graph("Concat", [0] * 6, spare, axis=0), mode="edge")
    centre, spread = (np.reshape(x, (-1, 1, 1)) for x in (network.centre, network.spread))
    standard = graph("Div", graph("Sub", padded, centre), spread)
    operations = layers.Operations(
        convolved=graph.convolved,
        rectified=lambda x: graph("Relu", x),
        added=lambda x, y: graph("Add", x, y),
        halved=lambda x: graph("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2]),
        doubled=graph.repeated,
    )
    cells, bands = layers.cell_features(network, standard, None, operations), len(centre)
    values = graph.convolved(network.weights.values, cells, 1)
    found = graph("DepthToSpace", values, blocksize=network.cell, mode="CRD")
    for band in range(bands):
        own = layers.Layer(*(np.asarray(x)[..., band::bands] for x in network.weights.slopes))
        slopes = graph.repeated(graph.convolved(own, cells, 1), network.cell)
        found = graph("Add", found, graph("Mul", slopes, graph("Gather", standard, [band], axis=1)))
    return graph("Slice", found, [0, 0], size, [2, 3])


def _graph_of(run: Run, model: Model, onnx: Any) -> Any:
    graph, scaling, classes = _Graph(onnx), scaling_in(run.recipe.options), len(run.classes)
    size = graph("Shape", "image", end=2)
    small = _filtered_size(graph, size, run.recipe.options.get("scale"))
    planes = graph.resized(_planes(graph, scaling), small, "linear" if scaling.range else "cubic")
    found = _outputs(graph, model.network, planes, small)

    def of_pixels(planes: str, name: str = "") -> str:
        enlarged = graph("Squeeze", graph.resized(planes, size, "linear"), [0])
        return graph("Transpose", enlarged, perm=[1, 2, 0], name=name)

    logits = graph("Mul", graph("Slice", found, [0], [classes + 1], [1]), float(run.calibration))
    logits = graph("Add", logits, np.where(model.seen, 0.0, -1e9)[:, None, None])
    odds = of_pixels(graph("Softmax", logits, axis=1))
    best = graph("ArgMax", odds, axis=2, keepdims=0)
    graph("Cast", graph("Gather", [*range(classes), 255], best), to=_BYTE, name="mask")
    graph("Slice", odds, [0], [classes], [2], name="probabilities")
    ends: list[tuple[str, int, list[Any]]] = [("image", _FLOAT, ["band"])]
    ends += [("mask", _BYTE, []), ("probabilities", _FLOAT, [classes])]
    if model.shapes:
        of_pixels(graph("Slice", found, [classes + 1], [classes + 3], [1]), "relief")
        ends.append(("relief", _FLOAT, [2]))
    first, *others = (
        onnx.helper.make_tensor_value_info(name, kind, ["height", "width", *more])
        for name, kind, more in ends
    )
    return onnx.helper.make_graph(graph.nodes, "quick network", [first], others, graph.constants)


def write_onnx(run: Run, path: str | Path) -> None:
    """The graph takes `image`, and gives `mask` and `probabilities` as the run's methods do."""
    if not (isinstance(model := run.model, Model) and model.network.is_quick):
        raise InputError(
            "Only a quick network can be written as ONNX, as other runs need the backbone. "
            "`miml train --quick` makes one."
        )
    try:
        import onnx
    except ImportError as error:
        raise InputError('To write ONNX, install the extra: pip install ".[onnx]".') from error
    claim_file(Path(path), "export")
    written = onnx.helper.make_model(
        _graph_of(run, model, onnx),
        producer_name="miml-jax",
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
    scaling = scaling_in(run.recipe.options)
    about = {"classes": run.classes, "colours": run.colours.tolist(), "bands": scaling.bands}
    about |= {"range": scaling.range or (0, 255), "counted": run.counted()}
    onnx.helper.set_model_props(written, {name: json.dumps(x) for name, x in about.items()})
    with replacing(path) as file:
        file.write(written.SerializeToString())
