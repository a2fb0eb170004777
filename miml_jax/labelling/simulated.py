"""The pixel protocol: a simulated person, who sees the true masks, in the place of the page's."""

import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from miml_jax import ridge
from miml_jax.active import loop
from miml_jax.active.annotator import simulated_annotator
from miml_jax.active.hand import WRONG, hand, interrupts, outline_prices
from miml_jax.active.simulation import Step, simulate
from miml_jax.active.state import State
from miml_jax.active.step import charged_by
from miml_jax.errors import InputError
from miml_jax.io.images import LabelMap, Places, rescale_labels
from miml_jax.io.labelled import LabelledFolder
from miml_jax.labelling.knowledge import with_pixels
from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.preview import mask_sizes
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import Labelling
from miml_jax.questions import ALL_KINDS, FOR_OBJECTS, RULES, Question
from miml_jax.questions.truth import Masks
from miml_jax.questions.values import Objects
from miml_jax.sources.suggestions import Suggester
from miml_jax.sources.truth import PoolTruth
from miml_jax.vision.objects import Pixels, numbered

PERSON = "simulated"
_UNTIL_TIMED = 1e-3  # seconds, of an answer whose time is known only once it is given


class Protocol(NamedTuple):
    """The flags of `miml simulate --images`."""

    budget: float
    seed: int = 0
    kinds: Collection[str] = ALL_KINDS
    wrong: float = 0.0
    misplace: bool = False
    prices: Mapping[str, float] | None = None
    cost_model: str | Path | None = None
    batch: float | None = None
    hand: bool = False
    dearness: float = 1.0  # masks and windows take this many times the protocol's seconds
    suggester: Suggester | None = None  # of outlines


class SimulatedPerson:
    """What `simulate` says of the sampled pixels, they draw on the images, as at the page.

    The strategy has the page's estimates of the seconds. A mask is charged by its true outlines.
    """

    def __init__(
        self, start: Labelling, source: LabelledFolder, truth: PoolTruth, protocol: Protocol
    ) -> None:
        if not truth.counts.any():
            raise InputError("No image of the pool has a mask with a class in it.")
        protocol = protocol._replace(kinds=start.kinds_among(protocol.kinds))
        self.current, self._truth, self._protocol = start, truth, protocol
        wrong = protocol.wrong or WRONG * protocol.hand
        person = hand if protocol.hand else simulated_annotator
        self._annotator = person(truth.sampled, protocol.seed, wrong)
        self.prices = Prices((), protocol.cost_model, protocol.prices)

        @functools.lru_cache(64)
        def read(bag: int) -> Any:
            return source.read_mask(truth.names[bag], start.pool.images[bag].size, set())

        def objects(bag: int) -> Any:
            return source.read_objects(truth.names[bag], start.pool.images[bag].size)

        self._masks = Masks(
            read=read,
            counts=truth.counts,
            places=start.pool.sampled,
            predicted=lambda bag: self.current.sampled_mask(bag),
            painted=self._painted,
            random=np.random.default_rng([protocol.seed, 2]),
            wrong=wrong,
            misplaced=protocol.misplace,
            is_hand=protocol.hand,
            objects=functools.lru_cache(64)(objects),
            suggest=self._suggested if protocol.suggester else None,
        )
        self._before = start
        self._taken: float | None = None

    def _suggested(self, bag: int, place: Places) -> list[Pixels]:
        assert self._protocol.suggester is not None
        image = self.current.pool.file(bag)
        found = self._protocol.suggester.outlines(image, place[None], np.ones(1, bool))
        return [numbered([one], image.size) > 0 for one in found]

    def model_of(self, state: State) -> ridge.Model:
        """With its decoder, for the `state` of the last step or of the one before."""
        is_last = state.belief is self.current.state.belief
        return (self.current if is_last else self._before).model()

    def _painted(self, bag: int) -> LabelMap:
        """As the page first shows it."""
        pool = self.current.pool
        shown = self.current.mask(bag, mask_sizes(pool, bag).overview)[0]
        return rescale_labels(shown, pool.images[bag].size)

    def _tell(self, state: State, question: Question, said: Any) -> State:
        draw, current = RULES[question.kind].draw, self.current
        unasked = self._protocol.hand and bool(interrupts(state.answers))
        masks, said = self._masks._replace(is_unasked=unasked), said.astype(int)
        reply: Any = draw(masks, question, said) if draw else int(said)
        answer = answer_to(current, question, reply, str(len(current.history)), PERSON)
        answer = answer._replace(source="strokes") if unasked else answer
        if (
            answer.is_mask()
            and masks.objects
            and (objects := masks.objects(question.bag)) is not None
        ):
            answer = with_pixels(
                answer, reply, range(len(current.classes.names)), objects * (reply >= 0)
            )
        is_own = isinstance(reply, Objects) and question.kind not in (self._protocol.prices or ())
        self._before, self._taken = current, reply.seconds if is_own else None
        self.current = current.with_answers([answer]).learned()
        return self.current.state

    def _seconds(self) -> Any:
        return self.prices.seconds(self.current, PERSON, self._protocol.kinds, wary=True)

    def _reprice(self, question: Question, seconds: float) -> Any:
        self.prices.note(next(reversed(self.current.history.values()))._replace(seconds=seconds))
        return self._seconds()

    def steps(self, strategy: loop.Strategy) -> Iterator[Step]:
        """Each has the `Answer` that the page would have stored."""
        protocol, outlines = self._protocol, self._truth.sampled.outlines
        assert outlines is not None
        drawn = outline_prices(outlines)
        charged = charged_by(self._annotator, None) or drawn
        charged |= {kind: protocol.dearness * charged[kind] for kind in drawn}
        charged |= {kind.name: _UNTIL_TIMED for kind in FOR_OBJECTS if self.current.classes.counted}
        steps = simulate(
            self.current.state,
            self._annotator,
            strategy,
            protocol.budget,
            protocol.seed,
            kinds=protocol.kinds,
            seconds=self._seconds(),
            charged=charged | dict(protocol.prices or {}),
            reprice=self._reprice,
            batch=protocol.batch,
            tell=self._tell,
            timed=lambda: self._taken,
        )
        for step in steps:
            yield step._replace(answer=next(reversed(self.current.history.values())))
