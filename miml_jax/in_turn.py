"""Has `vmap` on a CPU compute a long function for one member of the batch after another.

Each then takes only its own branches, and keeps its arrays in the processor's cache. JAX's
`sequential_vmap` cannot be differentiated in reverse, so this is a primitive with its own rules.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from miml_jax.platforms import is_cpu

Result = TypeVar("Result")


def in_turn(function: Callable[..., Result], *arguments: Any) -> Result:
    """`function(*arguments)`. An accelerator takes a whole batch at once, as usual."""
    if not is_cpu():
        return function(*arguments)
    # What the function closes over may be mapped or differentiated too, so it is passed as well.
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    results = _call.bind(*closed.consts, *jax.tree.leaves(arguments), jaxpr=closed.jaxpr)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _evaluate(*values: Any, jaxpr: Jaxpr) -> list:
    count = len(jaxpr.constvars)
    return jax.core.eval_jaxpr(jaxpr, values[:count], *values[count:])


def _of_some(values: Sequence[Any], places: list[int], jaxpr: Jaxpr) -> Callable[[list], list]:
    """The function of the values at these `places` alone."""

    def evaluate(own: list) -> list:
        given = dict(zip(places, own, strict=True))
        return _evaluate(*(given.get(at, x) for at, x in enumerate(values)), jaxpr=jaxpr)

    return evaluate


def _mapped(values: Sequence[Any], axes: Sequence[int | None], jaxpr: Jaxpr) -> tuple:
    mapped = {at: axis for at, axis in enumerate(axes) if axis is not None}
    rows = [jax.numpy.moveaxis(values[at], axis, 0) for at, axis in mapped.items()]
    results = jax.lax.map(_of_some(values, list(mapped), jaxpr), rows)
    return results, [0] * len(results)


def _derivative(values: Sequence[Any], changes: Sequence[Any], jaxpr: Jaxpr) -> tuple:
    moved = [at for at, change in enumerate(changes) if not isinstance(change, ad.Zero)]
    own = [values[at] for at in moved], [changes[at] for at in moved]
    return jax.jvp(_of_some(values, moved, jaxpr), own[:1], own[1:])


_call = Primitive("in_turn")
_call.multiple_results = True
_call.def_impl(_evaluate)
_call.def_effectful_abstract_eval(
    lambda *_, jaxpr: ([v.aval for v in jaxpr.outvars], jaxpr.effects)
)
mlir.register_lowering(_call, mlir.lower_fun(_evaluate))
_call.to_lojax = _evaluate  # type: ignore[method-assign,assignment]  # later versions lower by this
batching.primitive_batchers[_call] = _mapped
ad.primitive_jvps[_call] = _derivative
