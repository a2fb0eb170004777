"""Keeps a session's pool up with its folder: larger as images are described, and moving on."""

import threading
from collections.abc import Collection

from miml_jax.labelling.session import Session
from miml_jax.sources import folder as folders
from miml_jax.sources.background import Background
from miml_jax.sources.pool import pool_of

_FACTOR = 4  # by which the pool grows at a time, since each size is compiled anew
_TRIES = 3  # to change pools while answers go on
_LOOKED_AT = 64  # names at a time, so that a large folder keeps nothing else waiting


class Growth:
    """The session's worker follows the describing, and builds the pools."""

    def __init__(self, session: Session) -> None:
        self._session, self._folder = session, session.pool.source
        self._background = Background(self._folder.describer, self._folder.path)
        self._is_closed, self._changing = False, threading.Lock()
        self._window, self._left = self._window_now(), list[str]()
        self._unseen = self._folder.in_turn(len(session.history()))
        self.described = len(session.pool.images)  # with those that cannot be read
        held = sum(len(image.names) for image in session.pool.images)
        self._built_at = held + len(self._folder.unreadable)
        session.worker.repeat("The folder is not being read", self._look, 0.005)
        session.worker.repeat("New images do not reach the questions", self._grow, 0.5)

    def close(self) -> None:
        self._is_closed = True
        self._background.stop()

    def _window_now(self) -> int:
        moves = len(self._folder.names) > folders.MOST
        return moves * (len(self._session.history()) // folders.ANSWERS_A_WINDOW)

    def _look(self) -> bool:
        folder, names = self._folder, self._unseen[:_LOOKED_AT]
        self._left += [
            n for n in names if n not in folder.unreadable and not folder.is_described(n)
        ]
        del self._unseen[:_LOOKED_AT]
        if not self._unseen:
            self.described = len(folder.names) - len(self._left)
            self._background.start(self._left)
            failure = "The other images are not being described"
            self._session.worker.repeat(failure, self._follow, 0.05)
        return bool(self._unseen) and not self._is_closed

    def _follow(self) -> bool:
        for name, fault in self._background.finished():
            if fault:
                self._folder.leave_out(name, fault)
            self.described += 1
        return self.described < len(self._folder.names) and not self._is_closed

    def _grow(self) -> bool:
        full, described = min(len(self._folder.names), folders.MOST), self.described
        has_more = self._built_at < full and described >= min(_FACTOR * self._built_at, full)
        if (has_more or self._window != self._window_now()) and not self._is_closed:
            window = self._window_now()
            if self.renew():
                self._built_at, self._window = described, window
        return not self._is_closed

    def renew(self, also: Collection[str] = ()) -> bool:
        """Gives the session the pool of the moment, with the images of these names `also`."""
        session = self._session

        def changed(is_retry: bool) -> bool:
            names = [*also, *session.images_in_use(stay=is_retry)]
            files = self._folder.chosen(names, len(session.history()), wait=False)
            return session.change_pool(pool_of(self._folder, files, session.pool, quietly=True))

        with self._changing:
            return any(self._is_closed or changed(turn > 0) for turn in range(_TRIES))

    def admit(self, content: str) -> None:
        """Brings an image of the folder into the pool, for a client that names it."""
        if content not in self._session.pool.bag_by_content:
            last_seen = self._session.store.settings("name")
            if names := self._folder.names_of([content], last_seen):
                self.renew(names)
