"""What an MTML-MIL run shows of its work: the object network, and the instance labels."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np
from jaxtyping import UInt8
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage

from miml_jax.bags import NO_CLASS, PRESENT
from miml_jax.io.dataset import Dataset
from miml_jax.io.files import replacing
from miml_jax.io.spreadsheet import write_csv
from miml_jax.learners.metrics import mean_defined
from miml_jax.mtml.instances import f_scores
from miml_jax.mtml.learner import Model
from miml_jax.mtml.network import Network

FILES = REPORT, INSTANCES, LINKS, FIGURE = (
    "report.html",
    "instances.csv",
    "network.csv",
    "network.png",
)


def links(network: Network) -> list[tuple[int, int]]:
    """The linked pairs of classes, the most correlated first."""
    first, second = np.nonzero(np.triu(network.neighbours | network.neighbours.T))
    return sorted(zip(first, second, strict=True), key=lambda pair: -network.correlation[pair])


def network_figure(
    network: Network, classes: Sequence[str], colours: UInt8[np.ndarray, "classes 3"]
) -> Figure:
    """The classes on a circle, with alike ones side by side. Stronger links are heavier."""
    count = len(classes)
    distances = 1 - np.asarray(network.correlation, float)[np.triu_indices(count, 1)].clip(max=1)
    order = (
        leaves_list(linkage(distances, "average", optimal_ordering=True))
        if count > 2
        else np.arange(count)
    )
    angles = 2 * np.pi * np.argsort(order) / count
    places = np.exp(1j * angles)
    figure = Figure((min(6.5 + count / 20, 16),) * 2)
    axes = figure.add_axes((0.1, 0.1, 0.8, 0.8), aspect="equal", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    along = np.linspace(0, 1, 24)
    for pair in links(network):
        start, end = places[list(pair)]
        curve = (
            (1 - along) ** 2 * start + 0.7 * along * (1 - along) * (start + end) + along**2 * end
        )
        strength = float(np.clip(network.correlation[pair], 0, 1))
        axes.plot(
            curve.real,
            curve.imag,
            color="#0072b2",
            lw=0.3 + 4 * strength**2,
            alpha=0.2 + 0.7 * strength,
        )
    axes.scatter(places.real, places.imag, 90, colours / 255, edgecolors="#333", zorder=3)
    for name, place, degrees in zip(classes, 1.06 * places, np.degrees(angles), strict=True):
        left = place.real < 0
        axes.text(
            place.real, place.imag, name[:30], ha="right" if left else "left", va="center",
            rotation=degrees + 180 * left, rotation_mode="anchor", parse_math=False,
        )  # fmt: skip
    axes.set_axis_off()
    return figure


def write_report(folder: Path, learner: str, model: Model, dataset: Dataset) -> None:
    """Writes `FILES`. `dataset` holds the bags that `model` was learned from."""
    classes, network, labels = dataset.classes, model.network, np.asarray(model.instance_labels)
    names = dict(enumerate(classes)) | {NO_CLASS: "(none)"}
    found = (
        (dataset.names[bag], region, names.get(labels[bag, region], ""))
        for bag, region in np.argwhere(dataset.bags.mask).tolist()
    )
    write_csv(folder / INSTANCES, ("image", "region", "class"), found)
    pairs = [
        (classes[i], classes[j], *(round(float(matrix[i, j]), 3) for matrix in network[:3]))
        for i, j in links(network)
    ]
    write_csv(folder / LINKS, ("class", "neighbour", *Network._fields[:3]), pairs)
    with replacing(folder / FIGURE) as file:
        figure = network_figure(network, classes, dataset.colours)
        figure.savefig(file, format="png", dpi=110, bbox_inches="tight")

    scores = f_scores(labels, np.where(dataset.bags.mask, dataset.truth.regions, -1), len(classes))
    tagged, ranked = np.sum(dataset.truth.tags == PRESENT, axis=0), np.argsort(-network.correlation)
    rows = []
    for label, name in enumerate(classes):
        neighbours = [classes[i] for i in ranked[label] if network.neighbours[label, i]]
        rows.append((name, tagged[label], np.sum(labels == label), scores[label], neighbours))
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("mtml_report.html").render(
        learner=learner,
        bags=len(dataset.names),
        rows=rows,
        mean=mean_defined(scores),
        scored=not np.isnan(scores).all(),
    )
    with replacing(folder / REPORT) as file:
        file.write(page.encode())
