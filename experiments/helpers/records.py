"""A script's result file: its tables and curves, and how they were measured."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from experiments.helpers.plots import Curve
from miml_jax.numerics.platforms import has_bfloat16

ROOT = Path(__file__).parents[2]
Table = list[list[str]]  # the header, and then the rows

# The manual's words for the names that sets and scores have in the code.
_TITLES = {
    "camvid": "CamVid",
    "stanford": "Stanford",
    "msrc": "MSRC",
    "hja": "HJA",
    "bag_auroc": "image AUROC",
    "region_auroc": "region AUROC",
    "class_accuracy": "class accuracy",
    "accuracy_on_the_thinned": "accuracy on the thinned classes",
    "region_accuracy": "accuracy over regions",
    "region_class_accuracy": "its mean over classes",
}


class Record(NamedTuple):
    script: str  # below `experiments`
    flags: list[str]  # other than the folders
    commit: str  # with "-dirty" if the code differed from it
    code: str  # a digest of the library and the experiments
    processor: str
    cores: int
    jax: str
    seeds: list[int]  # empty if the script takes none
    minutes: float  # with those of the cells that it found done
    tables: dict[str, Table]
    plots: dict[str, list[Curve]]


def as_text(value: Any) -> str:
    """Three significant digits, but all of a whole part."""
    if not isinstance(value, float | np.floating):
        return _TITLES.get(str(value), str(value))
    return f"{value:,.0f}" if abs(float(value)) >= 99.95 else f"{value:#.3g}"


def table_of(rows: Sequence[Mapping[str, Any]]) -> Table:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = columns, *([row.get(column, "") for column in columns] for row in rows)
    return [[*map(as_text, line)] for line in lines]


def as_markdown(table: Table) -> str:
    header, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([header, "|---" * len(table[0]) + "|", *rows])


def commit() -> str:
    """Docs and result files may have changed since."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout

    if not (ROOT / ".git").exists():
        return "unknown"
    changes = git("status", "--porcelain", "miml_jax", "experiments")
    return git("rev-parse", "--short", "HEAD").strip() + "-dirty" * bool(changes)


def machine() -> dict[str, Any]:
    """The fields of a `Record` that describe it."""
    if not (described := Path("/proc/cpuinfo")).exists():
        return {"processor": platform.processor(), "cores": os.cpu_count(), "jax": jax.__version__}
    names = re.findall(r"model name\s*: (.*)", described.read_text()) or [platform.machine()]
    processor = names[0] + " with bfloat16" * has_bfloat16()
    return {"processor": processor, "cores": len(os.sched_getaffinity(0)), "jax": jax.__version__}


def save(record: Record, path: Path) -> None:
    """With a line for each row, so that a change of figures is easy to read."""
    text = json.dumps(record._asdict(), indent=1, ensure_ascii=False)
    flat = re.sub(r"\[\n[^][{}]*?\n *\]", lambda row: re.sub(r"\n *", " ", row[0]), text)
    path.write_text(flat + "\n", "utf-8")


def load(path: Path) -> Record:
    record = Record(**json.loads(path.read_text("utf-8")))
    return record._replace(plots={k: [Curve(*x) for x in own] for k, own in record.plots.items()})
