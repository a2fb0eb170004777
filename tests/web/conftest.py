from tests.sessions import described, scenes, session  # noqa: F401
from tests.web.pages import address, ann, browser, playwright, visit  # noqa: F401
