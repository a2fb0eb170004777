"""Times `simulate` over seeds, and prints JSON. Every release has what it imports.

Arguments: a bags file, the number of seeds, the budget, and the indices of the test bags.
"""

import json
import sys
import time

import jax
import numpy as np

import miml_jax as miml
from miml_jax.active.annotator import starting_tags
from miml_jax.active.learn import revise


def main(bags_file: str, seeds: str, budget: str, *test: str) -> None:
    dataset = miml.load_dataset(bags_file)
    pool = dataset.subset(np.setdiff1d(np.arange(len(dataset.names)), np.array(test, int)))
    empty = miml.start(pool.bags, miml.unannotated(pool.bags, len(pool.classes)))

    def run(seed: int) -> list:
        """The questions and their answers."""
        start = revise(empty, starting_tags(pool.truth, seed))
        annotator = miml.simulated_annotator(pool.truth, seed)
        steps = list(miml.simulate(start, annotator, miml.voi, float(budget), seed))
        jax.block_until_ready(steps[-1].state)
        return [[*step.question, np.asarray(step.answer).tolist(), step.spent] for step in steps]

    for seed in range(min(2, int(seeds))):  # to compile
        run(seed)
    began = time.perf_counter()
    runs = [run(seed) for seed in range(int(seeds))]
    print(json.dumps({"seconds": time.perf_counter() - began, "runs": runs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
