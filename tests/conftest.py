import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from miml_jax.cli.main import enable_compile_cache, main
from miml_jax.numerics.tracing import is_concrete
from miml_jax.sources import workers
from miml_jax.vision import filters

# The tests' problems are tiny, so their time is compile time. These flags cut it to a quarter, in
# the commands that tests start too. XLA aborts on the last one once it has been removed.
QUICK = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
QUICK += ["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11))
# Each worker has a core to itself, so further threads would only spin.
QUICK += ["--xla_cpu_parallel_codegen_split_count=1", "--xla_cpu_multi_thread_eigen=false"]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpool_limits(1)
gc.set_threshold(200_000, 50, 100)  # tracing makes many objects, and few cycles
jax.config.update("jax_num_cpu_devices", 2)
enable_compile_cache()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


def optimised_on_the_host(compiled, **more):
    """Few programs repay optimising. JAX takes such options only outside a trace."""
    options = {"xla_backend_optimization_level": 2}
    own = jax.jit(compiled.__wrapped__, compiler_options=options, **more)
    return lambda *given: (own if is_concrete(given[-1]) else compiled)(*given)


filters._responses_in = optimised_on_the_host(filters._responses_in)
filters._in_each = optimised_on_the_host(filters._in_each, static_argnums=0)
# Each device compiles for itself, so images are dealt among them only where that is tested.
EVERY_DEVICE, workers._devices = workers._devices, lambda: [None]


def make_room_for_programs():
    """Linux allows a process 65,530 memory maps, and each compiled program holds some."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()


def pytest_runtest_teardown(item, nextitem):
    if item.get_closest_marker("slow") or (nextitem and nextitem.path != item.path):
        make_room_for_programs()


@pytest.fixture
def every_device(monkeypatch):
    monkeypatch.setattr(workers, "_devices", EVERY_DEVICE)


@pytest.fixture(scope="session")
def data():
    """The folder of third-party data sets."""
    if not os.environ.get("MIML_DATA"):
        pytest.skip("needs the data sets: set MIML_DATA to their folder")
    return Path(os.environ["MIML_DATA"])


@pytest.fixture
def miml(capsys):
    """Runs a command in this process, and returns its status, output and errors."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
