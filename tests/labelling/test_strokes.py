"""Right strokes make the masks better, and what is shown while drawing is what is stored."""

import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from experiments.effort.strokes import exported, iou, tracing
from miml_jax.active import voi
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.marking import clicks_of
from miml_jax.labelling.pieces import pieces_of
from miml_jax.labelling.preview import MaskPreview
from miml_jax.labelling.run import labelling_of, load_labelling, open_run
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.labelling.sources import Sources
from miml_jax.questions import Question
from miml_jax.sources.truth import read_truth
from miml_jax.store.drawings import Drawing
from tests.sessions import answer_truly, give, opened, read_png

SIZE = (120, 160)


def write_cracks(folder):
    """Winding lines two pixels wide that fade in and out, on blotchy ground."""
    random, (rows, columns) = np.random.default_rng(0), np.indices(SIZE)
    for part in ("images", "masks"):
        (folder / part).mkdir()
    for index in range(8):
        path = random.uniform(30, 90) + 15 * np.sin(columns / 25 + random.uniform(0, 6))
        crack, depth = np.abs(rows - path) < 1.2, 30 + 27 * np.sin(columns / 17 + index)
        ground = 130 + 60 * ndimage.gaussian_filter(random.normal(size=SIZE), 3)
        grey = ground + 7 * random.normal(size=SIZE) - depth * crack
        Image.fromarray(grey.astype(np.uint8)).save(folder / "images" / f"{index}.png")
        Image.fromarray(crack.astype(np.uint8)).save(folder / "masks" / f"{index}.png")


def test_no_run_of_traced_strokes_costs_a_thin_class_and_on_average_they_help(tmp_path):
    write_cracks(tmp_path)
    source = open_folder(tmp_path / "images", tmp_path / "masks", None, "ground,crack")
    truths, gains = [read_png(tmp_path / "masks" / name) for name in source.names], []
    with opened(tmp_path, classes="ground,crack", features="filters") as session:
        start, truth = labelling_of(session.pool, source.classes), read_truth(source, session.pool)
        for seed in range(2):
            person = SimulatedPerson(
                start, source, truth, Protocol(110, seed, ("point", "example"))
            )
            list(person.steps(voi.unceasing))
            before = iou(exported(person.current), truths, 2)[1]
            stages = list(tracing(person.current, truths, np.ones(6, int)))[::5]
            gains += [iou(exported(stage), truths, 2)[1] - before for stage in stages]
    assert min(gains) > -0.03 and np.mean(gains) > 0


def test_a_traced_pole_comes_out_as_wide_as_it_is(tmp_path):
    (tmp_path / "images").mkdir()
    random = np.random.default_rng(0)
    for index in range(8):
        grey = 150 + 90 * ndimage.gaussian_filter(random.normal(size=SIZE), 2)
        grey[:, 30 + 9 * index :][:, :12] -= 60
        Image.fromarray(grey.astype(np.uint8)).save(tmp_path / "images" / f"{index}.png")
    with opened(tmp_path, classes="wall,pole", features="filters") as session:
        strokes = drawing((1, np.s_[10:70, 32:40]), (0, np.s_[50:58, 90:150]))
        give(session, "ann", "drawn", Question("fix", 0), strokes)
        widths = [np.sum(session.current.mask(bag, SIZE)[0] == 1, axis=1) for bag in (0, 5)]
    assert 10 <= np.min(np.median(widths, axis=1)) <= np.max(np.median(widths, axis=1)) <= 15


@pytest.mark.slow
def test_the_stroke_that_once_ruined_a_folder_of_cracks(data, tmp_path):
    if not (case := data.parent / "cases/one-stroke/run").exists():
        pytest.skip("needs the cases beside the data sets")
    (images := tmp_path / "images").mkdir()
    names = ["003", "005", "009", "011", "012", "016", "018", "020"]
    for name in names:
        shutil.copy(data / f"cracks/images/{name}.jpg", images)
    truths = [read_png(data / f"cracks/masks/{name}.png") for name in names]
    with open_run(shutil.copytree(case, tmp_path / "run"), Sources(str(images))) as (store, pool):
        after = load_labelling(pool, store)
        before = after.with_answers([store.answers()[-1]._replace(undone=True)]).learned()
        first, second = (iou(exported(one), truths, 2)[1] for one in (before, after))
    assert second > first - 0.005 and second > 0.45


def drawing(*boxes, size=SIZE):
    labels = np.full(size, -1, np.int16)
    for label, box in boxes:
        labels[box] = label
    return Drawing(labels, 0, 0, size)


def test_the_mask_that_follows_a_stroke_is_the_one_that_is_exported(scenes, session):
    answer_truly(scenes, session, 14, ["region"])
    strokes = drawing((2, np.s_[20:23, 30:130]), (5, np.s_[90:110, 40:44]))
    shown = MaskPreview(session.pool).mask(session.now, 3, strokes, person="ann")
    assert give(session, "ann", "drawn", Question("fix", 3), strokes)
    stored, named = session.current.mask(3, SIZE)
    assert (session.current.state.kernel_rows.bags >= 0).any()  # this has chosen a new kernel
    assert np.mean((shown == stored)[~named]) > 0.998


def test_a_stroke_counts_by_its_length_and_not_by_its_width_and_a_dab_is_a_click():
    def clicks(box):
        return sum(piece.weight for piece in pieces_of(drawing((1, box), size=(400, 400))))

    assert (
        clicks(np.s_[9:12, :40]) == clicks(np.s_[9:21, :40]) == 2 * clicks(np.s_[9:11, 9:11]) == 2
    )
    assert 4 * 2 < clicks(np.s_[9:12]) < 10 * 2


def test_the_sides_of_a_stroke_go_when_it_is_erased(session):
    horizon = drawing((0, np.s_[10:13, 30:70]), (1, np.s_[100:103, 30:70]))
    give(session, "ann", "drawn", Question("fix", 0), horizon)
    assert clicks_of(session.current.answer_rows()).sum() > 2
    give(session, "ann", "erased", Question("fix", 0), drawing((-4, horizon.labels >= 0)))
    assert not len(session.current.answer_rows().labels)


def test_a_window_of_one_class_does_not_take_over_the_kernel(session):
    give(session, "ann", "window", Question("window", 0, 0), np.zeros(SIZE, int))
    assert len(session.current.answer_rows().bags) == 48
    assert (session.current.state.kernel_rows.bags < 0).all()
