"""Starts `miml annotate` as a user would, and answers its points over the routes."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

import psutil

PERSON = "simulated"


def call(address: str, route: str, message: Any = None) -> Any:
    body = message and json.dumps({"person": PERSON, "only": "point"} | message).encode()
    with urlopen(Request(address + route, body, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def answer(address: str, question: dict[str, Any], label: int) -> Any:
    """Returns the next question."""
    return call(address, "api/answer", question | {"label": label, "seconds": 3})["question"]


class Server(NamedTuple):
    address: str
    process: psutil.Process
    began: float

    def first_question(self) -> tuple[float, Any]:
        """The seconds since the command was started, and the question."""
        question = call(self.address, "api/question", {"only": "point"})["question"]
        return time.perf_counter() - self.began, question

    def waits(self, question: Any, classes: int, count: int, thought: float) -> Iterator[float]:
        """From each answer to the next question. The labels are arbitrary, so most guesses miss."""
        for _ in range(count):
            label = (
                zlib.crc32(json.dumps([question["picture"], question["place"]]).encode()) % classes
            )
            time.sleep(thought)
            began = time.perf_counter()
            question = answer(self.address, question, label)
            yield time.perf_counter() - began

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def gigabytes(self) -> float:
        return self.process.memory_info().rss / 1e9


@contextlib.contextmanager
def annotating(flags: Mapping[str, Any], cold: bool = False) -> Iterator[Server]:
    """If `cold`, nothing that was compiled before is used."""
    command = [sys.executable, "-m", "miml_jax", "annotate", "--port=0"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    environment = os.environ | ({"JAX_ENABLE_COMPILATION_CACHE": "false"} if cold else {})
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            if not (address := re.search(r"http://\S+", process.stdout.readline())):
                raise SystemExit("The server has not started.")
            yield Server(address[0], psutil.Process(process.pid), began)
        finally:
            process.terminate()
