"""Fingers and resting hands on the photo."""

import numpy as np

from miml_jax.bags import UNLABELLED
from miml_jax.labelling.layers import drawn
from tests.web.pages import SIZE, answers, expect


class Screen:
    """Touches by name, on a clock of its own."""

    def __init__(self, person):
        self.session = person.page.context.new_cdp_session(person.page)
        self.person, self.down, self.ids = person, {}, {}
        person.page.clock.pause_at(person.page.evaluate("Date.now() / 1000 + 100"))

    def _send(self, what, after):
        self.person.page.clock.fast_forward(round(1000 * after))
        message = {"type": f"touch{what}", "touchPoints": [*self.down.values()]}
        self.session.send("Input.dispatchTouchEvent", message)
        self.person.page.wait_for_timeout(40)  # moves come with the next frame

    def at(self, name, place, width=10, after=0.02):
        what = "Move" if name in self.down else "Start"
        point = {"id": self.ids.setdefault(name, len(self.ids)), "x": place[0], "y": place[1]}
        self.down[name] = point | {"radiusX": width / 2, "radiusY": width / 2}
        self._send(what, after)

    def lift(self, after=0.02):
        self.down.clear()
        self._send("End", after)

    def stroke(self, row, after=1.0):
        for column in (70, 80, 90):
            self.at("finger", self.person.on_screen(row, column), after=after * (column == 70))


def test_a_finger_draws_whenever_the_hand_rests_and_two_pinch(address, visit, scenes):
    ann = visit(address, has_touch=True)
    ann.open_image("scene_000.png")
    screen, fitted = Screen(ann), ann["#zoom-fit"].inner_text()
    heel, side = (np.array(ann.on_screen(100, column)) for column in (110, 130))

    screen.at("heel", heel)  # it rests first, and settles
    screen.at("heel", heel + 14, after=0.2)
    screen.stroke(10)
    screen.at("heel", heel + 50)
    screen.lift()

    screen.at("heel", heel, after=1)  # it lands in two places, which part a little
    screen.at("side", side)
    screen.at("side", side + 15, after=0.1)
    screen.stroke(20)
    screen.lift()

    screen.at("heel", heel, after=1)  # it slides, and spreads to a palm
    screen.at("heel", heel - 40)
    screen.at("heel", heel - 44, width=90)
    screen.stroke(30, after=0.1)
    screen.lift()

    screen.stroke(40)  # it comes in mid-stroke
    screen.at("heel", heel, after=0.5)
    screen.at("heel", heel + 40)
    screen.lift()

    screen.at("heel", heel, after=1)  # it rests alone
    screen.at("heel", heel + 9)
    screen.lift(after=2)
    assert ann.strokes() == 4 and ann["#zoom-fit"].inner_text() == fitted

    (x, y), width = ann.on_screen(60, 80), ann["#picture"].bounding_box()["width"]
    for reach, after in ((40, 1), (80, 0.02)):
        screen.at("finger", (x - reach, y), after=after)
        screen.at("thumb", (x + reach, y))
    screen.lift()
    ann.page.clock.resume()
    expect(ann["#zoom-fit"]).to_have_text(f"{2 * width / 1.6:.0f}%")
    ann.page.tap("#peek")
    expect(ann["#peek"]).to_have_attribute("aria-pressed", "true")
    ann.click("#other")
    painted = np.argwhere(drawn(answers(scenes), SIZE) != UNLABELLED)
    assert painted.tolist() == [[row, x] for row in (10, 20, 30, 40) for x in range(70, 91)]
