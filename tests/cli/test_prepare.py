import numpy as np
import pytest
from PIL import Image

from miml_jax.bags import NO_ANSWER, UNKNOWN, UNLABELLED
from miml_jax.io.bags_file import load_dataset
from miml_jax.sources.regions import folder
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.scenes import draw_scene, write_scenes


@pytest.fixture
def prepare(miml, tmp_path, monkeypatch):
    write_scenes(tmp_path, count=4)
    monkeypatch.chdir(tmp_path)
    return lambda *flags: miml(
        "prepare", "--images=images", "--features=multimodal", "--out=x.bags", *flags
    )


MASKS = ("--masks=masks", "--classes=classes.csv")


@pytest.mark.parametrize("regions", ["auto", "multi", "truth"])
def test_the_truth_is_the_masks(prepare, regions):
    status, output, _ = prepare(*MASKS, f"--regions={regions}", "--features=textons")
    assert (status, output[:27]) == (0, "x.bags: 4 bags (4 labelled)")
    dataset = load_dataset("x.bags")
    counts = np.array([np.bincount(draw_scene(i)[1].ravel(), minlength=8) for i in range(4)])
    np.testing.assert_allclose(dataset.pixels.sum(axis=1), counts, 1e-5)
    np.testing.assert_array_equal(dataset.truth.tags, np.where(counts > 0, 1, -1))
    real = dataset.bags.mask
    np.testing.assert_array_equal(dataset.truth.regions[real], dataset.pixels[real].argmax(axis=1))


def test_bad_files_are_named_and_the_rest_goes_on(prepare, tmp_path):
    whole = (tmp_path / "images/scene_000.png").read_bytes()
    (tmp_path / "images/cut.png").write_bytes(whole[:900])
    (tmp_path / "images/gone.jpg").symlink_to("nowhere")
    (tmp_path / "masks/scene_000.png").unlink()
    (tmp_path / "masks/scene_001.png").write_bytes(whole[:900])
    for name in ("scene_002.png", "scene_003.png"):
        Image.new("L", (160, 120), 77).save(tmp_path / "masks" / name)
    status, _, errors = prepare(*MASKS)
    assert status == 0
    assert all(name in errors for name in ("cut.png", "gone.jpg", "scene_000.png", "scene_001.png"))
    assert errors.count("count as void: 77") == 1
    truth = load_dataset("x.bags").truth
    assert (truth.tags[:2] == UNKNOWN).all()
    assert truth.regions.tolist() == [[UNLABELLED] * 10] * 2 + [[NO_ANSWER] * 10] * 2


def test_classes_come_from_the_tags(prepare, tmp_path):
    (tmp_path / "tags.csv").write_text("image;tags\nscene_000;sheep, Grass\nscene_002;\n")
    assert prepare("--tags=tags.csv")[0] == 0
    dataset = load_dataset("x.bags")
    assert dataset.classes == ("Grass", "sheep")
    assert dataset.truth.tags.tolist() == [[1, 1], [0, 0], [-1, -1], [0, 0]]


def test_a_large_turned_image_keeps_its_upright_pixels(prepare, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    image, labels = (part.repeat(15, 0).repeat(15, 1) for part in draw_scene(2))
    Image.fromarray(np.rot90(image)).save(tmp_path / "images/big.jpg", exif=exif)
    Image.fromarray(labels.astype(np.uint8)).save(tmp_path / "masks/big.png")
    assert prepare(*MASKS)[0] == 0
    dataset = load_dataset("x.bags")
    assert dataset.region_maps[0].shape == (1, 288, 384)
    assert dataset.pixels[0].sum() == pytest.approx(labels.size)
    assert dataset.pixels[0].max(axis=1).sum() > 0.9 * labels.size


def test_an_interrupted_run_resumes(prepare, tmp_path, monkeypatch):
    assert prepare(*MASKS, "--out=whole.bags")[0] == 0
    last, calls = draw_scene(3)[0], []

    class Counting(Describer):
        def __call__(self, image, labels=None):
            calls.append((image == last).all())
            if calls[-1] and sum(calls) == 1:
                raise KeyboardInterrupt
            return super().__call__(image, labels)

    monkeypatch.setattr("miml_jax.sources.regions.prepare.Describer", Counting)
    assert prepare(*MASKS)[0] == 130
    assert not (tmp_path / "x.bags").exists()
    assert prepare(*MASKS)[0] == 0
    assert len(calls) == 5
    np.testing.assert_equal(load_dataset("x.bags").bags, load_dataset("whole.bags").bags)
    assert not list(tmp_path.glob(".*"))


def test_the_cache_follows_content_and_recipe(prepare, tmp_path, monkeypatch):
    calls, describe = [], Describer.__call__
    monkeypatch.setattr(Describer, "__call__", lambda *given: calls.append(1) or describe(*given))

    def described(regions):
        calls.clear()
        describer = Describer(folder.make_recipe("images", [], "multimodal", regions))
        assert len(list(folder.describe_folder("images", describer, cache="cache"))) == 4
        return len(calls)

    assert described("auto") == 4
    records = next((tmp_path / "cache").glob("*.features"))
    records.write_bytes(records.read_bytes()[:-100])
    (tmp_path / "images/scene_000.png").rename(tmp_path / "images/renamed.png")
    assert [described("auto"), described("auto"), described("ncuts")] == [1, 0, 4]


def test_a_table(miml, tmp_path):
    (tmp_path / "t.csv").write_text("who,x,sick\na,0.5,1\na,1.5,1\nb,2.5,0\n")
    flags = ("prepare", "--table", tmp_path / "t.csv", "--out", tmp_path / "t.bags")
    assert "--bag_column" in miml(*flags)[2]
    assert miml(*flags, "--bag_column=who")[0] == 0
    assert load_dataset(tmp_path / "t.bags").truth.tags.tolist() == [[1], [-1]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--classes"),
        (("--masks=masks",), "Masks need --classes"),
        (("--classes=a,b", "--regions=truth"), "pass --masks"),
        (("--table=t.csv",), "either --images or --table"),
        ((*MASKS, "--out=classes.csv"), "would be overwritten"),
        ((*MASKS, "--out=images"), "is a folder"),
        ((*MASKS, "--features=dinov2", "--weights=nowhere"), "nowhere does not hold"),
    ],
)
def test_mistakes_get_a_message(prepare, flags, message):
    status, _, errors = prepare(*flags)
    assert status == 2
    assert message in errors
