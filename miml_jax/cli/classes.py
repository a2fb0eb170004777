"""Lists a run's classes, or renames, recolours, merges, removes or restores one."""

import contextlib
from pathlib import Path

from absl import flags

from miml_jax.errors import InputError
from miml_jax.labelling.run import load_labelling, open_run, require_answers
from miml_jax.labelling.stored import save_model
from miml_jax.store.answers import Store
from miml_jax.store.catalogue import Catalogue

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("rename", None, "A class that is to have the name --to.", FLAGS)
flags.DEFINE_string("recolour", None, "A class that is to have the colour --to, in hex.", FLAGS)
flags.DEFINE_string("merge", None, "A class whose answers are to count for the class --to.", FLAGS)
flags.DEFINE_string("remove", None, "A class whose pixels are to count as unlabelled.", FLAGS)
flags.DEFINE_string("restore", None, "A merged or removed class that is to come back.", FLAGS)
flags.DEFINE_string("to", None, "The new name, the new colour, or the class to merge into.", FLAGS)
_WITH_TARGET, _WITHOUT_TARGET = ("rename", "recolour", "merge"), ("remove", "restore")


def _chosen_change() -> str | None:
    given = [name for name in (*_WITH_TARGET, *_WITHOUT_TARGET) if FLAGS[name].value is not None]
    if len(given) > 1:
        raise InputError(f"Make one change at a time, not --{given[0]} and --{given[1]}.")
    if (FLAGS.to is not None) != any(name in _WITH_TARGET for name in given):
        raise InputError("--rename, --recolour and --merge each need --to, and nothing else does.")
    return given[0] if given else None


def _changed(catalogue: Catalogue, change: str) -> Catalogue:
    own = catalogue.find(str(FLAGS[change].value), f"--{change}")
    target = catalogue.find(FLAGS.to, "--to") if change == "merge" else FLAGS.to
    return catalogue.changed(change, own, target)


def run() -> None:
    folder, change = Path(FLAGS.run), _chosen_change()
    if change:
        with open_run(folder) as (store, pool):
            store.set_catalogue(_changed(store.catalogue(), change))
            save_model(load_labelling(pool, store), folder)
    require_answers(folder)
    with contextlib.closing(Store(folder)) as store:
        catalogue = store.catalogue()
    for own, (entry, index) in enumerate(zip(catalogue.entries, catalogue.indices(), strict=True)):
        if entry.counts_as == own:
            print(f"{index:>3}  #{entry.colour}  {entry.name}")
        else:
            fate = "removed" if index is None else f"merged into {catalogue.classes().names[index]}"
            print(f"{'':14}{entry.name}: {fate}")
