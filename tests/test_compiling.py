import jax
import jax.numpy as jnp
import numpy as np

from miml_jax import pixel_kernel
from miml_jax.compiling import quick_jit


def test_a_quick_jit_works_alone_and_within_any_transformation():
    power = quick_jit(lambda x, n: x**n, static_argnames="n")
    assert power(3.0, n=2) == 9
    assert jax.jit(lambda: power(3.0, n=2))() == 9
    assert jax.grad(lambda x: power(x, n=2))(3.0) == 6
    assert jax.vmap(lambda x: power(x, n=2))(jnp.arange(3.0)).tolist() == [0, 1, 4]
    assert jax.lax.fori_loop(0, 2, lambda _, total: total + power(3.0, n=2), 0.0) == 18


def test_a_learned_kernel_has_the_type_of_the_prior_so_the_loop_compiles_once():
    learned = pixel_kernel.Mix(jnp.float32(0.2), jnp.float32(0.4))
    prior, later = (
        jax.tree.map(jax.typeof, pixel_kernel.mixed_kernel(mix, np.array([True, False])))
        for mix in (pixel_kernel.PRIOR, learned)
    )
    assert jax.tree.leaves(prior) == jax.tree.leaves(later)
