"""Writes the most useful questions that fit a budget as Label Studio tasks."""

from collections import Counter
from pathlib import Path

from absl import flags

from miml_jax.cli.labelling import define_sources, sources_from
from miml_jax.cli.learning import define_positive
from miml_jax.errors import InputError
from miml_jax.io.outputs import claim_file
from miml_jax.labelling.label_studio.tasks import choose, write_tasks
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import load_labelling, open_run
from miml_jax.labelling.stored import save_model
from miml_jax.questions import KINDS, PIXEL_KINDS, WINDOW
from miml_jax.questions.values import view
from miml_jax.wording import number_of

_OFFERED = [kind for kind in PIXEL_KINDS if kind != WINDOW]

FLAGS = flags.FlagValues()
define_sources(FLAGS)
define_positive(FLAGS, "budget", None, "Seconds of work that the batch should take.")
flags.mark_flag_as_required("budget", FLAGS)
flags.DEFINE_list(
    "kinds", list(KINDS), f"The kinds of question to ask, of {','.join(_OFFERED)}.", FLAGS
)
flags.register_validator(
    "kinds",
    lambda kinds: kinds and set(kinds) <= set(_OFFERED),
    f"Use {','.join(_OFFERED)}.",
    FLAGS,
)
flags.DEFINE_string(
    "out", None, "The tasks' JSON file. The labelling config goes beside it.", FLAGS, required=True
)


def run() -> None:
    folder, out = Path(FLAGS.run), Path(FLAGS.out)
    if out.is_dir() or out.suffix.lower() == ".xml":
        raise InputError(f"--out names a JSON file, such as tasks.json, and not {out}.")
    config = out.with_suffix(".xml")
    for path in (out, config):
        claim_file(path, "ask")
    with open_run(folder, sources_from(FLAGS)) as (store, pool):
        labelling = load_labelling(pool, store)
        prices = Prices(store.answers(), store.settings().get("cost_model"))
        expected = prices.seconds(labelling, "", FLAGS.kinds)
        batch = choose(labelling, FLAGS.budget, expected, FLAGS.kinds)
        files = write_tasks(labelling, batch, out, config)
        save_model(labelling, folder)
    if not batch:
        print(f"{out}: no tasks, as no question is left that fits in {FLAGS.budget:g} s")
        return
    kinds = Counter(question.kind for question in batch)
    counts = ", ".join(f"{kinds[kind]} {kind}" for kind in PIXEL_KINDS if kinds[kind])
    seconds = sum(float(view(expected, labelling.state.kinds).at(question)) for question in batch)
    tasks = number_of(len(batch), "task")
    print(f"{', '.join(map(str, files))}: {tasks} ({counts}), about {seconds:.0f} s")
    print(f"{config}: their config")
