from tests.sessions import described, scenes, session  # noqa: F401
