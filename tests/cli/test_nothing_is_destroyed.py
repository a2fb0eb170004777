"""A command replaces only what the same kind of command wrote."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from miml_jax.cli import compile_cache
from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.io.outputs import RECORD, UNFINISHED, Output, OutputFolder, claim_file
from miml_jax.store import checkpoint
from miml_jax.store.folders import claimed

TABLE = "bag,label,x,y\n" + "".join(f"b{n // 2},{n // 2 % 2},{n},{n // 2 % 2}\n" for n in range(16))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def fit(tmp_path, miml):
    (tmp_path / "t.csv").write_text(TABLE)
    for _ in range(2):
        assert miml("prepare", "--table", tmp_path / "t.csv", "--out", tmp_path / "t.bags")[0] == 0
    given = "--bags", tmp_path / "t.bags", "--supervision", "tags", "--learner", "ridge"
    return lambda out: miml("fit", *given, "--out", out)


@pytest.mark.parametrize("command", ["prepare", "export", "ask"])
def test_no_file_of_another_kind_is_claimed(tmp_path, command):
    Image.new("L", (4, 4)).save(tmp_path / "photo.png")
    np.savez(tmp_path / "mine.npz", features=np.ones(3))
    (tmp_path / "coco.json").write_text('{"images": []}')
    (tmp_path / "told.json").write_text(
        '[{"data": {"image": "data:image/jpeg"}, "annotations": []}]'
    )
    for path in (*tmp_path.iterdir(), tmp_path / "answers.sqlite", tmp_path):
        with pytest.raises(InputError, match="--out"):
            claim_file(path, command)


def output(folder, names, command="predict", form="masks", images="."):
    return OutputFolder(folder, Output(command, form, Path(images), [f"{form}.csv"]), names)


def write(folder, names, **what):
    with output(folder, names, **what) as written:
        for name in (*names, f"{what.get('form', 'masks')}.csv"):
            written.write(name, b"whole")
    return {path.name for path in contents(folder)} - {RECORD}


def test_a_folder_knows_its_own_files_until_they_are_edited(tmp_path):
    write(tmp_path, ["a/1.png"])
    with (
        pytest.raises(RuntimeError),
        output(tmp_path, ["a/1.png", "2.png"]) as folder,
        folder.file("2.png") as path,
    ):
        path.write_bytes(b"stopped")
        raise RuntimeError
    assert (tmp_path / UNFINISHED).exists() and not (tmp_path / "masks.csv").exists()
    assert write(tmp_path, ["a/1.png", "2.png"]) == {"1.png", "2.png", "masks.csv"}
    with pytest.raises(InputError, match="is not from `miml export`"):
        output(tmp_path, ["a/1.png"], "export")
    (tmp_path / "a/1.png").write_bytes(b"corrected")
    with pytest.raises(InputError, match="has been changed since"):
        output(tmp_path, ["a/1.png"])


def test_stale_files_go_unless_they_are_edited_or_of_another_output(tmp_path):
    write(tmp_path, ["kept.png", "stale.png", "edited.png"])
    write(tmp_path, ["yolo.txt"], form="yolo")
    write(tmp_path, ["others.png"], images="elsewhere")
    (tmp_path / "edited.png").write_bytes(b"corrected")
    left = {"kept.png", "edited.png", "others.png", "yolo.txt", "yolo.csv", "masks.csv"}
    assert write(tmp_path, ["kept.png"]) == left


def test_predict_spares_photos_and_masks_and_replaces_its_own(miml, tmp_path):
    run, images = Path(__file__).parents[1] / "stored/2/pixels", tmp_path / "images"
    images.mkdir()
    Image.new("RGB", (40, 30), "green").save(images / "a.png")
    before = contents(theirs := shutil.copytree(images, tmp_path / "theirs"))
    given = "predict", "--run", run, "--images", images, "--doubt", "--out"
    status, _, err = miml(*given, theirs)
    assert (status, contents(theirs)) == (2, before) and "a.png is not from" in err
    assert miml(*given, tmp_path / "out")[0] == miml(*given, tmp_path / "out")[0] == 0
    (tmp_path / "out" / RECORD).unlink()  # as the first release leaves it
    (images / "a.png").rename(images / "b.png")
    assert miml(*given[:-2], "--out", tmp_path / "out")[0] == 0
    assert (tmp_path / "out" / "a.png").exists()  # nothing says that it was not edited since


def test_a_run_saves_under_brackets_and_keeps_the_old_model_until_the_new_reads_back(
    fit, tmp_path, monkeypatch
):
    out = tmp_path / "Farm [2026]" / "run*"
    assert fit(out)[0] == fit(out)[0] == 0
    before = contents(out)
    with monkeypatch.context() as patch:
        patch.setattr("miml_jax.store.values._copy", lambda source, target: None)
        status, _, err = fit(out)
    assert (status, contents(out)) == (2, before) and "cannot be saved" in err
    assert checkpoint.load_run(out).classes == ("positive",)


def test_a_second_fit_and_a_strangers_files_are_refused(fit, tmp_path):
    with claimed(tmp_path / "run", "fit"):
        assert "is in use by another" in fit(tmp_path / "run")[2]
    (tmp_path / "run" / "run.json").write_text("{}")
    assert "run.json is not from" in fit(tmp_path / "run")[2]


@pytest.mark.parametrize(
    "damage",
    [
        ('"positive"', "3"),
        (f'"version": {checkpoint.VERSION}', '"version": "3"'),
        ('"step"', '"s"'),
        ('"num_features": 2', '"num_features": 5'),
    ],
)
def test_a_damaged_run_is_refused_by_name(fit, tmp_path, damage):
    fit(tmp_path / "run")
    path = tmp_path / "run" / "run.json"
    path.write_text(path.read_text().replace(*damage))
    with pytest.raises(InputError, match=r"run\.json"):
        checkpoint.load_run(tmp_path / "run")


def test_a_full_disk_names_the_path_and_left_overs_go(tmp_path):
    with pytest.raises(OSError, match=r"x\.bags"), replacing(tmp_path / "x.bags"):
        raise OSError(errno.ENOSPC, "No space left on device")
    old, growing = (tmp_path / f".{digit * 32}.partial" for digit in "01")
    old.touch(), growing.touch(), os.utime(old, (0, 0))
    claim_file(tmp_path / "x.bags", "prepare")
    assert list(tmp_path.iterdir()) == [growing]


def test_the_compile_cache_drops_what_is_old(tmp_path):
    for age, name in enumerate(("jit_f-1-cache", "jit_g-1-cache", "jit_h-1-cache")):
        (tmp_path / name).write_bytes(b"12345")
        os.utime(tmp_path / name, (9 - age, 9 - age))
    compile_cache.trim(tmp_path, 10)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["jit_f-1-cache", "jit_g-1-cache"]
