"""The pixel protocol: a simulated person, who sees the true masks, in the place of the page's."""

import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from miml_jax.active import loop
from miml_jax.active.annotator import simulated_annotator
from miml_jax.active.simulation import Step, simulate
from miml_jax.active.state import State
from miml_jax.errors import InputError
from miml_jax.io.labelled import LabelledFolder
from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import Labelling
from miml_jax.questions import MASK, PIXEL_KINDS, RULES, Question
from miml_jax.questions.truth import Masks
from miml_jax.sources.truth import PoolTruth

PERSON = "simulated"


class Protocol(NamedTuple):
    """The flags of `miml simulate --images`."""

    budget: float
    seed: int = 0
    kinds: Collection[str] = PIXEL_KINDS
    wrong: float = 0.0
    misplace: bool = False
    prices: Mapping[str, float] | None = None
    cost_model: str | Path | None = None
    batch: float | None = None


class SimulatedPerson:
    """What `simulate` says of the sampled pixels, they draw on the images, as at the page.

    The strategy has the page's estimates of the seconds. A mask is charged by its true outlines.
    """

    def __init__(
        self, start: Labelling, source: LabelledFolder, truth: PoolTruth, protocol: Protocol
    ) -> None:
        if not truth.counts.any():
            raise InputError("No image of the pool has a mask with a class in it.")
        self.current, self._truth, self._protocol = start, truth, protocol
        self.prices = Prices((), protocol.cost_model, protocol.prices)
        self._masks = Masks(
            functools.lru_cache(64)(
                lambda bag: source.read_mask(truth.names[bag], start.pool.images[bag].size, set())
            ),  # type: ignore[arg-type]
            *(truth.counts, start.pool.sampled, lambda bag: self.current.sampled_mask(bag)),
            *(np.random.default_rng([protocol.seed, 2]), protocol.wrong, protocol.misplace),
        )

    def _tell(self, state: State, question: Question, said: Any) -> State:
        draw, current = RULES[question.kind].draw, self.current
        said = said.astype(int)
        reply = draw(self._masks, question, said) if draw else int(said)
        answer = answer_to(current, question, reply, str(len(current.history)), PERSON)
        self.current = current.with_answers([answer]).learned()
        return self.current.state

    def _seconds(self) -> Any:
        return self.prices.seconds(self.current, PERSON, self._protocol.kinds)

    def _reprice(self, question: Question, seconds: float) -> Any:
        self.prices.note(next(reversed(self.current.history.values()))._replace(seconds=seconds))
        return self._seconds()

    def steps(self, strategy: loop.Strategy) -> Iterator[Step]:
        """Each has the `Answer` that the page would have stored."""
        budget, seed, kinds, wrong, _, prices, _, batch = self._protocol
        steps = simulate(
            self.current.state,
            simulated_annotator(self._truth.sampled, seed, wrong),
            strategy,
            budget,
            seed,
            kinds=kinds,
            seconds=self._seconds(),
            charged={MASK: self._truth.mask_seconds, **(prices or {})},
            reprice=self._reprice,
            batch=batch,
            tell=self._tell,
        )
        for step in steps:
            yield step._replace(answer=next(reversed(self.current.history.values())))
