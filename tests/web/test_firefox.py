"""The keys in Firefox, which Playwright cannot drive unless it is its own build."""

import shutil

import pytest

from tests.web.pages import answers, pixels

marionette = pytest.importorskip("marionette_driver.marionette", reason="needs Marionette")
from marionette_driver import Wait  # noqa: E402
from marionette_driver.keys import Keys  # noqa: E402


@pytest.fixture
def firefox(tmp_path):
    if not (binary := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox on the PATH")
    log = str(tmp_path / "firefox.log")
    driver = marionette.Marionette(bin=binary, headless=True, port=0, gecko_log=log)
    driver.start_session()
    yield driver
    driver.quit(in_app=False, clean=True)


def test_answers_typing_tools_undo_and_dialogs_by_keys(firefox, address, scenes):
    def read(selector, name="textContent"):
        script = "return document.querySelector(arguments[0])?.[arguments[1]]"
        return firefox.execute_script(script, [selector, name])

    def settle():
        ready = "#work[data-key][aria-busy=false]"
        Wait(firefox, 90).until(lambda _: read(ready, "id"))
        firefox.actions.sequence("none", "thought").pause(350).perform()

    def press(*chords):
        for chord in chords:
            keys = firefox.actions.sequence("key", "keyboard")
            for step in (keys.key_down, keys.key_up):
                for key in chord:
                    step(key)
            keys.perform()
            settle()

    def ask_for(kind):
        firefox.find_element("css selector", f"#only [value={kind}]").click()
        settle()

    def said():
        return [(answer.skipped, answer.present) for answer in answers(scenes)]

    firefox.navigate(address)
    Wait(firefox, 90).until(lambda _: read("#welcome", "open"))
    firefox.find_element("id", "name").send_keys("Ann", Keys.ENTER)
    settle()
    ask_for("region")
    press("2", "w", "a", Keys.ENTER, Keys.ARROW_LEFT, Keys.CONTROL + "y")
    assert said() == [(False, (1,)), (False, (2,))]
    press("/", "3", "d", Keys.SHIFT + Keys.ENTER, Keys.ARROW_RIGHT, "?", Keys.CONTROL + "z")
    assert said()[2:] == [(False, (7,)), (True, ())] and read("#choice7 .name") == "3d"

    ask_for("fix")
    fitted = read("#zoom-fit")
    press("4", ".", ".", "+", "]", "[")
    assert read("#size", "value") == "3" and read("#zoom-fit") != fitted
    frame = firefox.find_element("id", "frame")
    for height in (0, 80):
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(-40, height, origin=frame).pointer_down()
        mouse.pointer_move(40, height, origin=frame).pointer_up().perform()
    press(Keys.CONTROL + "z", Keys.ENTER)
    assert len(set(pixels(answers(scenes)[-1], 3)[:, 0])) == 3

    def edit(name, *keys):
        firefox.find_element("css selector", f"[aria-label='Name of {name}']").click()
        press(Keys.CONTROL + "a")
        firefox.actions.sequence("key", "keyboard").send_keys("".join(keys)).perform()

    firefox.find_element("id", "show-classes").click()
    settle()
    edit("sky", "air")
    edit("grass", "lawn", Keys.ENTER)
    edit("water", "oops", Keys.ESCAPE)
    firefox.find_element("css selector", "[aria-label='Merge road into']").send_keys(Keys.DOWN)
    edit("water", "air")
    firefox.find_element("css selector", "#classes [method=dialog] button").click()
    Wait(firefox, 90).until(lambda _: "'air' already" in read("#class-status"))
    assert read("#classes", "open")
    press(Keys.ESCAPE)
    assert [read(f"#choice{at} .name") for at in range(4)] == ["air", "lawn", "water", "road"]

    ask_for("example")
    count = len(answers(scenes))
    press("w", Keys.ARROW_RIGHT)
    assert read("#only", "value") == "example" and len(answers(scenes)) == count + 1
