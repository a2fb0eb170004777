"""The page, `miml simulate --images` and `miml.run` are one loop: they ask the same questions."""

import csv

import jax
import numpy as np
import pytest

import miml_jax
from miml_jax.sources.scenes import write_scenes
from miml_jax.web.app import create_app
from tests.sessions import opened

# A scan sees only the sampled pixels, so it has to approximate a stroke and a whole mask.
KINDS = ["tag", "region", "point", "example"]


def scanned(data, kinds, budget):
    """The kind, the image and the place of each question of `miml.run`, and its answer."""
    state = miml_jax.start(data.bags, miml_jax.unannotated(data.bags, len(data.classes)))
    annotator = miml_jax.simulated_annotator(data.truth, 0)
    strategy = miml_jax.strategies.unceasing_voi
    _, steps = miml_jax.run(state, jax.random.key(0), annotator, strategy, budget, kinds=kinds)
    for code, bag, index, answer in zip(
        *jax.device_get([*steps.question, steps.answer]), strict=True
    ):
        if code >= 0:
            yield miml_jax.Question(state.kinds[code], int(bag), int(index)), answer.tolist()


def as_in_the_table(data, question, answer):
    """An example is listed where it was found."""
    bag, pixel = answer[:2] if question.kind == "example" else question[1:]
    place = data.bags.places[bag, pixel] if question.kind in ("point", "example") else ("", "")
    return [
        question.kind,
        data.names[bag],
        *map(str, [pixel] if question.kind == "region" else place),
    ]


@pytest.mark.parametrize(
    "kinds, budget", [(KINDS, 170), pytest.param(KINDS[:2], 60, marks=pytest.mark.slow)]
)
def test_the_page_the_command_and_a_scan_ask_the_same_questions(miml, tmp_path, kinds, budget):
    write_scenes(tmp_path, count=8)
    given = [tmp_path / name for name in ("images", "masks", "classes.csv")]
    data = miml_jax.prepare(*given, features="filters", instances="pixels")
    asked = list(scanned(data, kinds, budget))
    assert len(asked) > budget / 8 and {question.kind for question, _ in asked} >= set(kinds[2:])

    flags = dict(zip(("images", "masks", "classes"), given, strict=True))
    flags |= {"features": "filters", "kinds": ",".join(kinds), "budget": budget}
    options = [f"--{name}={value}" for name, value in flags.items()]
    assert miml("simulate", *options, "--out", tmp_path / "simulated")[0] == 0
    with (tmp_path / "simulated/questions.csv").open(encoding="utf-8-sig") as file:
        table = [
            [
                row["kind"],
                row["image"],
                *([row["region"]] if row["region"] else [row["row"], row["column"]]),
            ]
            for row in csv.DictReader(file)
        ]
    assert table == [as_in_the_table(data, *pair) for pair in asked]

    with opened(tmp_path, classes=given[2], features="filters") as session:
        client, sender = create_app(session).test_client(), {"person": "ann", "kinds": kinds}
        contents = {image.names[0]: image.content for image in session.current.pool.images}
        shown = client.post("/api/question", json=sender).json["question"]
        for (kind, bag, index), answer in asked[:-3]:  # the page knows of no budget's end
            assert (shown["kind"], shown["name"]) == (kind, data.names[bag])
            reply = {"label": answer[0]}
            if kind == "point":
                assert shown["place"] == data.bags.places[bag, index].tolist()
            elif kind == "example":
                assert shown["sought"] == index
                path = [np.asarray(data.bags.places[answer[0], answer[1]]).tolist()]
                reply = {"strokes": [{"label": index, "path": path}]}
                reply["picture"] = contents[data.names[answer[0]]]
            elif kind == "region":
                assert shown["region"] == index
            shown = client.post("/api/answer", json=shown | sender | reply).json["question"]
