"""The dialog of classes, the keys that find them, and the advice on them."""

from tests.web.pages import answers, expect


def names(person):
    return person["#choices .name"].all_inner_texts()


def test_the_dialog_does_only_what_was_confirmed_and_keys_find_every_name(ann, scenes):
    def rename(old, new):
        ann.page.click(f"[aria-label='Name of {old}']")
        ann.page.keyboard.press("Control+a")
        ann.page.keyboard.type(new)

    ann.ask_for("region")
    before = names(ann)
    ann.click("#show-classes")
    rename("sky", "bus")
    rename("grass", "3d")
    expect(ann["[aria-label='Name of bus']"]).to_be_visible()  # the reply comes in mid-word
    ann.page.keyboard.type(" printer")
    rename("water", "oops")
    ann.press("Escape")
    expect(ann["[aria-label='Name of water']"]).to_have_value("water")
    rename("road", "bush")
    ann.page.focus("[aria-label='Merge bus into']")
    ann.press("ArrowDown", "w")
    expect(ann["[aria-label='Name of bush']"]).to_be_visible()
    assert not ann[".former"].count()
    ann.press("Tab", "Enter")
    expect(ann[".former"]).to_contain_text("bus: merged into water")
    rename("bush", "water")
    ann.page.click("#classes [method=dialog] button")
    expect(ann["#class-status"]).to_contain_text("There is a class 'water' already")
    expect(ann["[aria-label='Name of bush']"]).to_have_value("bush")
    ann.page.click("#classes [method=dialog] button")
    expect(ann["#classes"]).to_be_hidden()
    ann.settle()
    assert names(ann) == ["3d printer", "water", "bush", *before[4:]]

    ann.page.keyboard.type("bus")
    expect(ann["#choices [aria-selected=true]"]).to_contain_text("waterwas bus")
    ann.press("Enter", "3")
    assert len(answers(scenes)) == 1
    ann.press("Enter")  # the digit alone is still its class's
    ann.page.keyboard.type("3d pr")
    assert names(ann)[:-1] == ["3d printer"]
    ann.press("Enter")
    assert [answer.present for answer in answers(scenes)] == [(1,), (1,), (0,)]


def test_the_page_is_busy_from_the_moment_that_a_dialog_closes(ann):
    ann.click("#show-classes")
    script = """async () => {
        document.getElementById("classes").close();
        await Promise.resolve();
        return document.body.ariaBusy;
    }"""
    assert ann.page.evaluate(script) == "true"
    ann.settle()


def test_examples_take_no_letters_and_a_class_may_be_in_no_image(ann, scenes):
    ann.ask_for("region")
    ann.page.keyboard.type("wa")
    ann.page.focus("#only")
    ann.page.select_option("#only", "example")
    ann.settle()
    ann.press("g", "r")
    absent = ann["#hint .chip"].inner_text()
    assert absent in names(ann) and len(names(ann)) == 7
    ann.press("ArrowRight")
    assert ann["#only"].input_value() == "example" and answers(scenes)[0].skipped
    for index in range(6):
        ann.drag((15 * index + 10, 20 * index + 10))
        ann.settle()
    expect(ann["#worth"]).to_contain_text(f"No image seems to show {absent}")


def test_a_check_says_what_it_has_found_and_never_to_go_on_for_the_masks(ann):
    def advice(points, low, high, verdict):
        found = {"points": points, "verdict": verdict, "target": {"iou": 0.99, "class_id": None}}
        found |= {"mean_iou": {"estimate": (low + high) / 2, "low": low, "high": high}}
        script = "async (found) => (await import('/static/advice.js')).whileChecking(found)"
        return ann.page.evaluate(script, found)

    assert advice(10, 0.5, 1, None) == [False, "10 of 100 points for a first idea."]
    stop, text = advice(40, 0.8, 0.995, "not yet")
    assert not stop and "0.99 mean IoU is not reached so far" in text
    stop, text = advice(60, 0.8, 0.9, "not yet")
    assert stop and "is not reached, and enough points are in" in text
    assert advice(200, 0.95, 0.995, "not yet")[0]
    assert "over the area of both together" in ann["#findings"].text_content()
