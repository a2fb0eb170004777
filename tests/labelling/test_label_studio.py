import base64
import contextlib
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.io.classes import named_classes
from miml_jax.labelling.label_studio.tasks import CODES, labelling_config
from miml_jax.labelling.layers import drawn
from miml_jax.store.answers import Store
from miml_jax.store.drawings import unpack_labels
from tests.sessions import (
    NAMES,
    answer_truly,
    bag_named,
    opened,
    seconds_of,
)

REAL = Path(__file__).with_name("label_studio")


def stored(scenes):
    with contextlib.closing(Store(scenes / "run")) as store:
        return [answer for answer in store.answers() if not answer.undone]


def tell(miml, scenes, tasks):
    (scenes / "export.json").write_text(json.dumps(tasks), encoding="utf-8-sig")
    return miml("tell", "--run", scenes / "run", "--answers", scenes / "export.json")


def ask(miml, scenes, *flags):
    flags += "--images", scenes / "images", "--classes", ",".join(NAMES)
    assert miml("ask", "--run", scenes / "run", "--out", scenes / "tasks.json", *flags)[0] == 0
    return json.loads((scenes / "tasks.json").read_text())


def choosing(*names, **fields):
    return {"result": [{"type": "choices", "value": {"choices": list(names)}}], **fields}


def test_an_export_of_a_real_label_studio(miml, scenes):
    shutil.rmtree(scenes / "images")
    shutil.copytree(REAL / "images", scenes / "images")
    with opened(scenes):
        tasks = json.loads((REAL / "export.json").read_text())
    assert "8 new answers, 1 skip, 0 known" in tell(miml, scenes, tasks)[1]
    before = stored(scenes)
    assert "0 new answers, 0 skips, 9 known" in tell(miml, scenes, tasks[::-1])[1]
    assert stored(scenes) == before
    assert {answer.person for answer in before} == {"Label Studio 1", "Label Studio 2"}
    assert sum(answer.seconds for answer in before) == pytest.approx(212.498)

    with opened(scenes) as session:
        current = session.current
        skipped, field, lake = (bag_named(session, f"scene_00{index}.jpg") for index in (3, 5, 7))
        assert seconds_of(session, "Label Studio 1").tag[0] > 3.5
    assert not current.annotations.tags[skipped].any() and current.closed()["tag"][skipped]
    assert [NAMES[label] for label in current.named(lake)] == ["sky", "grass", "water", "boat"]
    labels = drawn(current.answers[lake], (120, 160))
    assert [NAMES[labels[y, 72]] for y in (10, 70, 102, 117)] == ["sky", "grass", "boat", "water"]
    assert (drawn(current.answers[field], (120, 160))[19:59, 20:55] == NAMES.index("tree")).all()


def test_the_ground_truth_wins_over_a_later_export(miml, scenes):
    def task(name, **fields):
        value = {"rectanglelabels": [name], "x": 0, "y": 0, "width": 100, "height": 100}
        annotations = [{"result": [{"value": value}], **fields}]
        return {"data": {"image": "scene_001.png"}, "annotations": annotations}

    assert tell(miml, scenes, [task(NAMES[0], id=1, ground_truth=True)])[0] == 0
    assert tell(miml, scenes, [task(NAMES[1], id=2, completed_by=2)])[0] == 0
    assert len(stored(scenes)) == 2 and (drawn(stored(scenes), (120, 160)) == 0).all()


def test_a_large_batch_is_split(miml, scenes, monkeypatch):
    monkeypatch.setattr("miml_jax.labelling.label_studio.tasks.LARGEST_UPLOAD", 150_000)
    ask(miml, scenes, "--budget=30", "--kinds=point")
    files = list(scenes.glob("tasks*.json"))
    assert len(files) > 1 and max(file.stat().st_size for file in files) <= 150_002
    assert sum(len(json.loads(file.read_text())) for file in files) == 10


def test_a_first_batch_fits_its_budget_and_spreads_over_the_pool(miml, scenes):
    tasks = ask(miml, scenes, "--budget=95")
    asked = [task["data"]["miml"] for task in tasks]
    seconds = sum({"tag": 3, "region": 10, "segmentation": 50}[one["kind"]] for one in asked)
    assert 85 < seconds <= 95
    assert len({json.dumps(one) for one in asked}) == len(asked)
    assert len({one["picture"] for one in asked}) >= 4
    assert not any(task["predictions"] for task in tasks)
    image = Image.open(io.BytesIO(base64.b64decode(tasks[0]["data"]["image"].partition(",")[2])))
    assert image.width * 3 == image.height * 4
    status, _, errors = tell(miml, scenes, tasks)
    assert status == 2 and "nor the tasks themselves" in errors


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tag", "region", "segmentation"])
def test_confirmed_predictions_come_back_as_the_guesses(miml, scenes, kind):
    with opened(scenes) as session:
        answer_truly(scenes, session, 12, ["region"])
    tasks = [
        task for task in ask(miml, scenes, "--budget=60", f"--kinds={kind}") if task["predictions"]
    ]
    config = ElementTree.parse(scenes / "tasks.xml")
    for task in tasks:
        task["annotations"] = [{"result": task["predictions"][0]["result"], "lead_time": 3600}]
    assert tasks and tell(miml, scenes, tasks)[0] == 0
    for task, answer in zip(tasks, stored(scenes)[12:], strict=True):
        words = set()
        for result in task["predictions"][0]["result"]:
            tool = config.find(f"*[@name='{result['from_name']}']")
            words |= set(result["value"][tool.tag.lower()])
            assert words <= {option.get("value") for option in tool}
        assert {NAMES[label] for label in answer.present} == words - set(CODES.values())
        assert (answer.kind, answer.seconds) == (kind, None)
    assert (scenes / "run" / "run.json").is_file()


def test_majorities_edits_and_faults(miml, scenes):
    [task] = ask(miml, scenes, "--budget=10", "--kinds=region")
    inside = unpack_labels(base64.b64decode(task["data"]["miml"]["pixels"])) == NO_ANSWER

    def told(*names):
        task["annotations"] = [
            choosing(name, id=at, completed_by=at) for at, name in enumerate(names)
        ]
        return tell(miml, scenes, [task])

    for names, winner in ((("road", "road", "sky"), 3), (("road", "tree", "tree"), 4)):
        told(*names)
        assert len(stored(scenes)) == 3
        assert np.array_equal(
            drawn(stored(scenes), inside.shape), np.where(inside, winner, UNLABELLED)
        )
    before = stored(scenes)
    status, _, errors = told("sky", "shep")
    assert status == 2 and "task 1" in errors and "'sheep'" in errors
    assert stored(scenes) == before


def test_tasks_from_elsewhere_are_matched_by_name(miml, scenes):
    box = {"x": 0, "y": 0, "width": 50, "height": 100, "rectanglelabels": ["sky"]}
    tasks = [
        {"data": {"image": f"/data/upload/1/0123abcd-{name}.png"}, "annotations": [annotation]}
        for name, annotation in (
            ("scene_000", choosing("Sky", "road")),
            ("scene_001", {"result": [{"value": box}]}),
            ("elsewhere", choosing("sky")),
        )
    ]
    with opened(scenes):
        pass
    assert "1 task about images that are not in" in tell(miml, scenes, tasks)[2]
    tags, mask = stored(scenes)
    assert (tags.present, len(tags.absent)) == ((0, 3), 6)
    assert unpack_labels(mask.pixels)[60, [10, 150]].tolist() == [0, NO_ANSWER]
    assert tell(miml, scenes, tasks[2:])[0] == 2


def test_class_names_stay_text_in_the_config():
    names = ["<b>x</b>", 'it\'s "a" & b', "=1+1"]
    config = ElementTree.fromstring(labelling_config(named_classes(names)))
    assert [choice.get("value") for choice in config.find("Choices")][:3] == names


@pytest.mark.slow
def test_points_examples_and_fixes_go_there_and_back(miml, scenes):
    [task] = ask(miml, scenes, "--budget=3", "--kinds=point")
    assert tell(miml, scenes, [task | {"annotations": [choosing("road")]}])[0] == 0
    place = task["data"]["miml"]["place"]
    assert np.argwhere(drawn(stored(scenes), (120, 160)) == 3).tolist() == [place]
    task["data"]["miml"]["place"] = [120, 0]
    assert tell(miml, scenes, [task | {"annotations": [choosing("road")]}])[0] == 2

    for kind in ("example", "fix"):
        first, second = ask(miml, scenes, "--budget=20", f"--kinds={kind}")
        box = {"x": 0, "y": 0, "width": 10, "height": 10, "rectanglelabels": ["sky"]}
        first["annotations"] = [{"result": [{"value": box}]}]
        second["annotations"] = [choosing(CODES[NO_CLASS])]
        assert tell(miml, scenes, [first, second])[0] == 0
        painted, none = stored(scenes)[-2:]
        assert (painted.kind, painted.present, none.kind, none.skipped) == (kind, (0,), kind, False)
        sought = second["data"]["miml"].get("class")
        assert [NAMES[label] for label in none.absent] == [sought] * (kind == "example")
