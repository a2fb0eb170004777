"""Keeps a session's pool up with its folder: larger as images are described, and moving on."""

import logging
import threading
from collections.abc import Callable, Collection

from miml_jax.errors import InputError
from miml_jax.labelling.session import Session
from miml_jax.sources import folder as folders
from miml_jax.sources.background import Background
from miml_jax.sources.pool import pool_of

_FACTOR = 4  # by which the pool grows at a time, since each size is compiled anew
_TRIES = 3  # to change pools while answers go on; after those, they have to wait


class Growth:
    """Two threads do the work: one follows the describing, and one builds pools."""

    def __init__(self, session: Session) -> None:
        self._session, self._folder = session, session.pool.source
        self._background = Background(self._folder.describer, self._folder.path)
        self._closing, self._changing = threading.Event(), threading.RLock()
        self._window = self._window_now()
        self.described = len(session.pool.images)  # with those that cannot be read
        self._built_at, self.fault = self.described, ""
        self._threads = [
            threading.Thread(target=self._guarded, args=[work], daemon=True)
            for work in (self._describe, self._grow)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closing.set()
        self._background.stop()
        for thread in self._threads:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (InputError, OSError) as error:
            self.fault = f"The other images are not being described: {error}"
            logging.getLogger(__name__).warning("%s", self.fault)

    def _window_now(self) -> int:
        moves = len(self._folder.names) > folders.MOST
        return moves * (len(self._session.history()) // folders.ANSWERS_A_WINDOW)

    def _describe(self) -> None:
        folder, left = self._folder, []
        for index, name in enumerate(folder.in_turn(len(self._session.history()))):
            # Looking through a large folder would otherwise take the interpreter from the page.
            if index % 64 == 63 and self._closing.wait(0.005):
                return
            left += [name] * (name not in folder.unreadable and not folder.is_described(name))
        self.described = len(folder.names) - len(left)
        for name, fault in self._background.describe(left):
            if fault:
                folder.leave_out(name, fault)
            self.described += 1

    def _is_due(self) -> bool:
        full = min(len(self._folder.names), folders.MOST)
        has_more = self._built_at < full and self.described >= min(_FACTOR * self._built_at, full)
        return has_more or self._window != self._window_now()

    def _grow(self) -> None:
        pool = self._session.pool
        self._built_at = sum(len(image.names) for image in pool.images) + len(
            self._folder.unreadable
        )
        while not self._closing.wait(0.5):
            if self._is_due():
                self._built_at, self._window = self.described, self._window_now()
                self.renew()

    def renew(self, also: Collection[str] = ()) -> None:
        """Gives the session the pool of the moment, with the images of these names `also`."""
        session = self._session

        def changed() -> bool:
            before = session.pool
            names = [*also, *(before.images[bag].names[0] for bag in session.bags_in_use())]
            files = self._folder.chosen(names, len(session.history()), wait=False)
            return session.change_pool(pool_of(self._folder, files, before, quietly=True))

        with self._changing:
            if not any(self._closing.is_set() or changed() for _ in range(_TRIES)):
                with session.lock:
                    changed()

    def admit(self, content: str) -> None:
        """Brings an image of the folder into the pool, for a client that names it."""
        if content not in self._session.pool.bag_by_content:
            last_seen = self._session.store.settings("name")
            if names := self._folder.names_of([content], last_seen):
                self.renew(names)
