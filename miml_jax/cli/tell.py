"""Takes in the answers that Label Studio exports. Telling a file twice changes nothing."""

from pathlib import Path

from absl import flags

from miml_jax.labelling.label_studio.results import read_answers
from miml_jax.labelling.run import load_labelling, open_run
from miml_jax.labelling.sources import open_pool
from miml_jax.labelling.stored import save_model
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("answers", None, "Label Studio's export, as JSON.", FLAGS, required=True)


def run() -> None:
    with open_run(Path(FLAGS.run)) as (store, pool):
        answers = read_answers(Path(FLAGS.answers), pool.whole(), store.catalogue())
        added = store.add(answers)
        if any(answer.picture not in pool.bag_by_content for answer in added):
            pool = open_pool(store)
        save_model(load_labelling(pool, store), Path(FLAGS.run))
    skips = sum(answer.skipped for answer in added)
    print(
        f"{FLAGS.run}: {number_of(len(added) - skips, 'new answer')}, {number_of(skips, 'skip')}, "
        f"{len(answers) - len(added)} known already"
    )
