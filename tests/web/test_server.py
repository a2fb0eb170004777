import socket
import time

from flask import Flask
from waitress.trigger import trigger

from miml_jax.web import server


def test_stopping_survives_a_loop_that_wakes_just_before_it_is_called(monkeypatch):
    pull, was_open = trigger._physical_pull, []

    def pull_late(self):
        pull(self)  # as the end of a request does
        time.sleep(0.2)
        was_open.append(not self._closed)

    monkeypatch.setattr(trigger, "_physical_pull", pull_late)
    listener = socket.create_server(("127.0.0.1", 0))
    with server._running(Flask(__name__), listener):
        pass
    assert was_open == [True] and listener.fileno() == -1
