"""Finds the subcommand, parses its flags, and turns bad input into a message.

A subcommand is a module here with its own `FLAGS = flags.FlagValues()` and a `run()`. It is
imported only when it is called, so that `miml --help` is quick.
"""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager

from absl import flags

from miml_jax.cli.compile_cache import compile_quickly, enable_compile_cache
from miml_jax.errors import InputError

COMMANDS = {
    "demo": "run the main job on generated scenes, with no download",
    "prepare": "turn images or a table into a bags file",
    "fit": "learn from all masks, region labels or tags",
    "simulate": "learn actively, with answers simulated from masks",
    "train": "teach a small network by a run, for quicker or better masks",
    "evaluate": "score a run on images with masks, or on test bags",
    "predict": "write masks and class probabilities for images",
    "check": "estimate how good a run's masks are, from a few points",
    "measure": "write the areas, counts and lengths of what the masks show",
    "cost": "learn from a table of seconds how long images take to annotate",
    "annotate": "answer questions about a folder of images, in the browser",
    "ask": "write a batch of questions as Label Studio tasks",
    "tell": "take in the answers that Label Studio exports",
    "classes": "list, rename, recolour, merge or remove a labelled run's classes",
    "export": "write a labelled folder as masks, tags, COCO, YOLO, LabelMe or CVAT; or ONNX",
}


class _Plainly(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "warning: " * (record.levelno > logging.INFO) + record.getMessage()


def _usage() -> str:
    rows = [f"  {name:<10}{summary}" for name, summary in COMMANDS.items()]
    return "\n".join(["usage: miml COMMAND [--flag value ...]", *rows, "See: miml COMMAND --help"])


def _describe(values: flags.FlagValues) -> str:
    rows = []
    for defined in values.flags_by_module_dict().values():
        for flag in defined:
            default = "" if flag.default is None else f" Default: {flag.default_as_str}."
            rows.append(flags.text_wrap(f"--{flag.name}: {flag.help}{default}", 100, " " * 6, "  "))
    return "\n".join(rows)


def _blas_threads(command: str) -> AbstractContextManager:
    """BLAS's threads spin on a busy machine. Only `fit` has matrices large enough to repay them."""
    import scipy.linalg  # noqa: F401  JAX calls this BLAS, which must be loaded to be limited
    from threadpoolctl import threadpool_limits

    return threadpool_limits(None if command == "fit" else 1, "blas")


def run_command(name: str, arguments: Sequence[str]) -> None:
    """Parses the flags of one subcommand, and runs it."""
    compile_quickly()
    command = importlib.import_module(f"miml_jax.cli.{name}")
    values: flags.FlagValues = command.FLAGS
    if {"-h", "--help"} & set(arguments):
        print(f"miml {name}: {command.__doc__}\n\n{_describe(values)}")
        return
    values.unparse_flags()
    if extra := values([f"miml {name}", *arguments])[1:]:
        raise InputError(f"Unexpected argument {extra[0]!r}. See: miml {name} --help")
    enable_compile_cache()
    with _blas_threads(name):
        command.run()


def _failed(status: int) -> int:
    """One of several processes must end at once. It would wait for the others, and they for it."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `miml` and returns its exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "help"):
        print(_usage())
        return 0
    if name not in COMMANDS:
        print(f"miml: there is no command {name!r}.\n{_usage()}", file=sys.stderr)
        return 2
    warnings = logging.StreamHandler()
    warnings.setFormatter(_Plainly())
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("miml_jax")
    logger.addHandler(warnings)
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        run_command(name, arguments)
    except (InputError, flags.Error, OSError) as error:
        print(f"miml {name}: {error}", file=sys.stderr)
        return _failed(2)
    except KeyboardInterrupt:
        print(f"miml {name}: interrupted.", file=sys.stderr)
        return _failed(130)
    finally:
        logger.removeHandler(warnings)
        logger.propagate = True
        logger.setLevel(logging.NOTSET)
    return 0
