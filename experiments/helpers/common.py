"""What every experiment shares: flags, prepared data, resumable cells, tables and figures."""

import csv
import dataclasses
import functools
import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

from experiments.helpers import plots, records
from miml_jax.cli.main import compile_quickly, enable_compile_cache
from miml_jax.cli.main import main as miml
from miml_jax.errors import InputError
from miml_jax.io.bags_file import load_dataset
from miml_jax.io.dataset import Dataset
from miml_jax.io.lists import read_list
from miml_jax.sources.grains import write_grains
from miml_jax.sources.scenes import write_scenes

DATA = flags.DEFINE_string("data", os.environ.get("MIML_DATA"), "Folder of the data sets.")
OUT = flags.DEFINE_string("out", "results", "Folder for tables, figures and prepared bags.")
SEEDS = flags.DEFINE_integer("seeds", 5, "Number of seeds.", lower_bound=1)
TINY = flags.DEFINE_bool("tiny", False, "Run small, on generated data, to check the script.")

# images, masks, classes, test list
_LAYOUTS = {
    "msrc": ("Images", "GroundTruth", "legend.csv", "Test.txt"),
    **dict.fromkeys(
        ("stanford", "camvid", "cracks", "plants"), ("images", "masks", "classes.txt", "test.txt")
    ),
    **dict.fromkeys(
        ("nuclei", "pebbles", "grains"), ("images", "objects", "classes.txt", "test.txt")
    ),
    "scenes": ("images", "masks", "classes.csv", "test.txt"),
}


@dataclasses.dataclass
class _Measured:
    """What the running script has done, for its result file."""

    tables: dict[str, records.Table] = dataclasses.field(default_factory=dict)
    curves: dict[str, list[plots.Curve]] = dataclasses.field(default_factory=dict)
    seeds: range = range(0)
    earlier_seconds: dict[Path, float] = dataclasses.field(default_factory=dict)  # of each cell


_MEASURED = _Measured()


class Split(NamedTuple):
    pool: Dataset
    test: Dataset


def data_folder(name: str) -> Path:
    """The folder of a data set below `--data`."""
    if DATA.value is None or not Path(DATA.value, name).exists():
        raise InputError(f"Set --data or MIML_DATA to a folder that holds {name}/.")
    return Path(DATA.value, name)


def output(name: str) -> Path:
    """A path below `--out`, whose folder exists. Tiny runs keep apart from real ones."""
    path = Path(OUT.value, "tiny" if TINY.value else "", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@functools.cache
def code_version(*folders: str) -> str:
    """A digest of the Python files below these folders of the checkout."""
    root, digest = records.ROOT, hashlib.sha256()
    for path in sorted(path for folder in folders for path in (root / folder).rglob("*.py")):
        digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def whole_version() -> str:
    return code_version("miml_jax", "experiments")


def seeds() -> range:
    _MEASURED.seeds = range(min(SEEDS.value, 2) if TINY.value else SEEDS.value)
    return _MEASURED.seeds


def image_files(name: str) -> tuple[Path, ...]:
    """The images, masks, classes and test list of a set. With `--tiny`, of generated scenes."""
    if TINY.value:
        name, write = (name, write_grains) if name == "grains" else ("scenes", write_scenes)
        if not (folder := output(name)).exists():
            write(folder, count=24, seed=0)
    elif name in _LAYOUTS:
        folder = data_folder(name)
    else:
        raise InputError(f"The image sets are {', '.join(_LAYOUTS)}, not {name!r}.")
    return tuple(folder / part for part in _LAYOUTS[name])


def bags_file(name: str, features: str = "dinov2", regions: str = "auto") -> Path:
    """That of an image set, prepared once. With `--tiny`, generated scenes stand in for all."""
    images, masks, classes, _ = image_files(name)
    if TINY.value:
        name, features = "scenes", "textons" if features == "dinov2" else features
    version = code_version("miml_jax/sources", "miml_jax/vision", "miml_jax/io")
    path = output(f"bags/{version}/{name}-{features}-{regions}.bags")
    if not path.exists():
        options = {"images": images, "masks": masks, "classes": classes, "out": path}
        options |= {"features": features, "regions": regions}  # type: ignore[dict-item]
        if status := miml(["prepare", *(f"--{flag}={value}" for flag, value in options.items())]):
            raise SystemExit(status)
    return path


def whole_set(name: str, features: str = "dinov2", regions: str = "auto") -> Dataset:
    return load_dataset(bags_file(name, features, regions))


def image_set(name: str, features: str = "dinov2", regions: str = "auto") -> Split:
    """`whole_set`, parted into the protocol's pool and test set."""
    dataset = whole_set(name, features, regions)
    test = read_list(image_files(name)[-1], dataset.names)
    pool = np.setdiff1d(np.arange(len(dataset.names)), test)
    return Split(dataset.subset(pool), dataset.subset(test))


def cell(experiment: str, key: Mapping[str, Any], compute: Callable[[], Any]) -> Any:
    """The JSON value of `compute()`, kept under `key`, so that a stopped script resumes.

    After any edit of the library or the experiments, it is computed again.
    """
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
    path = output(f"cells/{whole_version()}/{experiment}/{digest}.json")
    if not path.exists():
        began, partial = time.perf_counter(), path.with_suffix(f".{os.getpid()}")
        found = {"key": key, "value": compute(), "seconds": time.perf_counter() - began}
        partial.write_text(json.dumps(found, default=lambda x: x.tolist()))
        partial.replace(path)
        _MEASURED.earlier_seconds[path] = 0.0
    found = json.loads(path.read_text())
    _MEASURED.earlier_seconds.setdefault(path, found["seconds"])
    return found["value"]


def cells(experiment: str, key: Mapping[str, Any], compute: Callable[[int], Any]) -> list[Any]:
    """A `cell` for each of the `seeds`."""
    return [cell(experiment, {**key, "seed": s}, functools.partial(compute, s)) for s in seeds()]


def standard_error(values: Any) -> Any:
    """Of the mean over the first axis."""
    values = np.asarray(values, float)
    return values.std(axis=0, ddof=min(1, len(values) - 1)) / np.sqrt(len(values))


def mean_and_error(values: Any, digits: int = 3) -> str:
    error = f" ± {standard_error(values):.{digits}f}"
    return f"{np.mean(values):z.{digits}f}" + error * (len(values) > 1)


def write_table(name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes `name.csv`, and prints the same table as the manual would show it."""
    _MEASURED.tables[name] = table = records.table_of(rows)
    with output(f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, dict.fromkeys(column for row in rows for column in row))
        writer.writeheader()
        writer.writerows(rows)
    print(f"\n{name}\n\n{records.as_markdown(table)}")


def write_figure(name: str, figure: Figure) -> None:
    figure.savefig(output(f"{name}.png"), dpi=110, bbox_inches="tight")


def write_columns(name: str, columns: Mapping[str, Mapping[str, Any]], corner: str = "") -> None:
    """`write_table`, from each column's values by the names of their rows."""
    names = dict.fromkeys(row for column in columns.values() for row in column)
    rows = [{corner: row} | {k: own.get(row, "") for k, own in columns.items()} for row in names]
    write_table(name, rows)


def curve(score: str, panel: str, label: str, seconds: Any, runs: Any) -> plots.Curve:
    """The mean of the `runs`, each of which has its scores at the `seconds`."""
    rows = seconds, np.mean(runs, axis=0), standard_error(runs)
    return plots.Curve(score, records.as_text(panel), label, *np.round(rows, 4).tolist())


def write_curves(name: str, curves: list[plots.Curve]) -> None:
    """The manual's plot of this `name` has those of all scripts."""
    _MEASURED.curves[name] = curves
    write_figure(name, plots.figure_of(curves))


def _given_flags() -> list[str]:
    """Those of the command line that bear on the figures."""
    given = {flag.name: flag for flag in map(flags.FLAGS.__getitem__, flags.FLAGS) if flag.present}
    return [given[name].serialize() for name in sorted(given.keys() - {DATA.name, OUT.name})]


def launch(experiment: Callable[[], None]) -> None:
    """Parses the flags, runs `experiment`, and writes its result file in `records/`."""

    def main(_: Sequence[str]) -> None:
        given, path = _given_flags(), Path(sys.argv[0])
        logging.set_verbosity(logging.WARNING)
        compile_quickly()
        enable_compile_cache()
        # Now, as files may be edited during the run.
        versions, began = (records.commit(), whole_version()), time.perf_counter()
        try:
            experiment()
        except InputError as error:
            raise SystemExit(str(error)) from None
        seconds = time.perf_counter() - began + sum(_MEASURED.earlier_seconds.values())
        record = records.Record(
            script := f"{path.parent.name}.{path.stem}",
            given,
            *versions,
            **records.machine(),
            seeds=list(_MEASURED.seeds),
            minutes=round(seconds / 60, 1),
            tables=_MEASURED.tables,
            plots=_MEASURED.curves,
        )
        records.save(record, output(f"records/{script}.json"))

    app.run(main)
