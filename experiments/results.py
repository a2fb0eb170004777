"""Runs the experiments that the manual cites, keeps their result files, and fills in its tables.

    python -m experiments.results --data DATA [effort.pixels speed ...]

Without names it runs all. A script is passed over if its result file is of today's code and flags,
and one that was stopped goes on from its last cell.
"""

import shutil
import subprocess
import sys
from collections.abc import Sequence

from absl import app, flags

from experiments.helpers import common, manual, records

RUN = flags.DEFINE_bool("run", True, "With --norun, the tables are only filled in again.")

# Each script's one setting.
CITED = {
    "bags.hja": "",
    "bags.multilabel": "",
    "bags.musk": "",
    "effort.check": "",
    "effort.conditions": "",
    "effort.learned_constants": "",
    "effort.learned_prices": "--seeds=3",
    "effort.mask_prices": "--sets=plants,cracks,camvid",
    "effort.network": "--most_images=123 --most_tests=60",
    "effort.objects": "--seeds=3",
    "effort.peers": "--seeds=3",
    "effort.pixel_strategies": "--seeds=3",
    "effort.pixels": "--seeds=3",
    "effort.prices": "",
    "effort.strategies": "--seeds=10",
    "effort.strokes": "--seeds=3",
    "effort.worst_seed": "--seeds=10 --sets=cracks,plants",
    "sf.msrc": "",
    "sf.scale": "",
    "sf.shared_term": "--seeds=20",
    "sf.sharing": "--seeds=3",
    "sf.start": "",
    "speed.annotate_wait": "--set=cracks --answers=40",
    "speed.backbone": "",
    "speed.large_folder": "",
    "speed.large_image": "",
    "speed.long_run": "",
    "speed.network": "",
    "speed.pool": "",
    "speed.predict": "",
    "speed.questions": "",
    "speed.start": "",
    "speed.svm": "",
    "vg.binary": "--classes=8 --seeds=2",
    "vg.cost_prediction": "--seeds=2",
    "vg.cost_savings": "",
    "vg.distractors": "",
    "vg.printed": "--seeds=3",
    "vg.printed_costs": "--seeds=3",
    "vg.saving": "--seeds=3",
    "vg.starts": "--seeds=3",
    "vg.tags": "",
}


def is_current(script: str) -> bool:
    if not (path := manual.FILES / f"{script}.json").exists():
        return False
    record = records.load(path)
    return (record.code, record.flags) == (common.whole_version(), sorted(CITED[script].split()))


def measure(script: str) -> bool:
    """In a process of its own, as each has its own flags. Returns whether it has come through."""
    folders = [f"--{x.name}={x.value}" for x in (common.DATA, common.OUT) if x.value]
    command = [sys.executable, "-m", f"experiments.{script}", *CITED[script].split(), *folders]
    if subprocess.run(command).returncode:
        return False
    manual.FILES.mkdir(exist_ok=True)
    shutil.copy(common.output(f"records/{script}.json"), manual.FILES)
    return True


def main(arguments: Sequence[str]) -> None:
    names = arguments[1:]
    if unknown := set(names) - {*CITED, *(script.split(".")[0] for script in CITED)}:
        raise SystemExit(f"No doc cites {', '.join(unknown)}. There are: {', '.join(CITED)}.")
    chosen = [x for x in CITED if RUN.value and (not names or {x, x.split(".")[0]} & set(names))]
    failed = [script for script in chosen if not (is_current(script) or measure(script))]
    manual.fill_pages()
    if failed:
        raise SystemExit(f"These have failed, and keep their earlier figures: {', '.join(failed)}.")


if __name__ == "__main__":
    app.run(main)
