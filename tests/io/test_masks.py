import numpy as np
import pytest
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io.classes import read_classes
from miml_jax.io.labelled import open_folder
from miml_jax.io.masks import image_labels, write_mask
from miml_jax.io.reading import Reading

MSRC = read_classes("msrc")
LABELS = np.array([[0, 1, 5], [20, -1, -1]])


def read_mask(path, classes):
    """As the only mask of its folder."""
    return (
        image_labels(path.parent, path.parent / "i", ["m.jpg"], classes).masks["m.jpg"].read(None)
    )


def coloured(labels, void=(0, 0, 0)):
    return Image.fromarray(np.vstack([MSRC.colours, void]).astype(np.uint8)[labels])


def indexed(labels, void, dtype=np.uint8):
    return Image.fromarray(np.where(labels < 0, void, labels).astype(dtype))


def with_palette(image):
    image.putpalette(np.random.default_rng(0).integers(1, 255, 768, np.uint8).tobytes())
    return image


FORMS = {
    "index": lambda labels: indexed(labels, 255),
    "index past the last": lambda labels: indexed(labels, 21),
    "16-bit index": lambda labels: indexed(labels, 65535, np.uint16),
    "index as RGB": lambda labels: indexed(labels, 255).convert("RGB"),
    "index with a grey palette": lambda labels: indexed(labels, 255).convert("P"),
    "index with any palette": lambda labels: with_palette(indexed(labels, 255)),
    "colour": coloured,
    "colour with white": lambda labels: coloured(labels, (255, 255, 255)),
    "colour with alpha": lambda labels: coloured(labels).convert("RGBA"),
    "colour as a palette": lambda labels: coloured(labels).quantize(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("labels", [LABELS, np.array([[5, -1]]), np.array([[-1, -1]])])
def test_every_form_gives_the_same_labels(tmp_path, form, labels):
    FORMS[form](labels).save(tmp_path / "m.png")
    assert read_mask(tmp_path / "m.png", MSRC)[0].tolist() == labels.tolist()


def test_unknown_values_are_void_and_named(tmp_path):
    coloured(LABELS, (128, 0, 128)).save(tmp_path / "m.bmp")
    labels, unknown = read_mask(tmp_path / "m.bmp", MSRC)
    assert (labels.tolist(), unknown) == (LABELS.tolist(), {"(128, 0, 128)"})


def test_a_void_class_keeps_its_index(tmp_path):
    Image.fromarray(np.uint8([[0, 1, 2]])).save(tmp_path / "m.png")
    labels, unknown = read_mask(tmp_path / "m.png", read_classes("void,cow,grass"))
    assert (labels.tolist(), unknown) == ([[-1, 0, 1]], set())


def test_colour_masks_need_colours(tmp_path):
    coloured(LABELS).save(tmp_path / "m.png")
    with pytest.raises(InputError, match="class,r,g,b"):
        read_mask(tmp_path / "m.png", read_classes("cow,grass"))


@pytest.mark.parametrize("classes", ["msrc", "voc", ",".join("abcdefghijklmnopqrstu")])
def test_written_masks_hold_indices_and_read_back(tmp_path, classes):
    known = read_classes(classes)
    write_mask(tmp_path / "m.png", np.where(LABELS < 0, -3, LABELS), known.colours)
    with Image.open(tmp_path / "m.png") as image:
        assert (image.mode, np.asarray(image).tolist()) == ("P", [[0, 1, 5], [20, 255, 255]])
    assert read_mask(tmp_path / "m.png", known)[0].tolist() == LABELS.tolist()


def make(folder, *names, size=(6, 4)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size).save(folder / name)


@pytest.mark.parametrize(
    ("images", "masks", "pairs"),
    [
        ("i", "m", {"x_s.bmp": "x_s_GT.bmp", "y.jpg": "y.png"}),
        ("i", "m", {"a/1.jpg": "a/1.png", "b/1.jpg": "b/1.png", "b/2.jpg": "2_mask.png"}),
        ("i", "m", {"1.jpg": "1.jpg.png", "1.bmp": "1.bmp.png"}),
        ("i", "i", {"x.jpg": "x.png", "y.png": "y_GT.png"}),
        ("i", "m", {"a.jpg": "a_Simple Segmentation.png", "b.jpg": "b_L.png"}),
        ("i", "m", {"c/x_leftImg8bit.png": "c/x_gtFine_labelIds.png"}),
        ("i", "i/masks", {"x.png": "x.png"}),
    ],
)
def test_pairing(tmp_path, images, masks, pairs):
    make(tmp_path / images, *pairs)
    make(tmp_path / masks, *pairs.values())
    found = open_folder(tmp_path / images, tmp_path / masks, classes="a,b")
    assert found.names == sorted(pairs)
    expected = {name: str((tmp_path / masks / mask).resolve()) for name, mask in pairs.items()}
    assert {name: mask.source for name, mask in found.masks.items()} == expected


def test_a_mask_of_another_size_names_both_files(tmp_path):
    make(tmp_path, "i/x.jpg")
    make(tmp_path, "m/x.png", size=(5, 5))
    with pytest.raises(InputError, match=r"x\.png is 5 x 5, but .*x\.jpg is 6 x 4"):
        open_folder(tmp_path / "i", tmp_path / "m", classes="a,b")


def test_the_built_in_msrc_is_its_legend(data):
    legend = read_classes(data / "msrc" / "legend.csv")
    assert (legend.names, legend.colours.tolist()) == (MSRC.names, MSRC.colours.tolist())


LESION = np.array([[False, True, True], [False, False, True]])
BINARY = {
    "grey": lambda mask: Image.fromarray(mask * np.uint8(255)),
    "one bit": Image.fromarray,
    "16 bits": lambda mask: Image.fromarray(mask * np.uint16(65535)),
    "colour": lambda mask: Image.fromarray(mask).convert("RGB"),
    "palette": lambda mask: Image.fromarray(mask).convert("RGB").quantize(),
}


def named_pixels(folder, masks, classes, **reading):
    """Each mask's classes by name."""
    (folder / "m").mkdir()
    for number, mask in enumerate(masks):
        make(folder, f"i/{number}.jpg", size=mask.size)
        mask.save(folder / f"m/{number}.png")
    if "\n" in classes:
        (folder / "classes.csv").write_text(classes)
        classes = folder / "classes.csv"
    found = open_folder(folder / "i", folder / "m", classes=classes, reading=Reading(**reading))
    names = np.array([*found.classes.names, "void"])
    return [names[mask.read(None)[0]] for mask in found.masks.values()]


@pytest.mark.parametrize("form", BINARY)
@pytest.mark.parametrize(
    "classes",
    ["background,lesion", "lesion,background", "lesion,", "lesion,255,255,255\nbackground,0,0,0"],
)
def test_white_is_the_lesion_and_an_empty_mask_has_none(tmp_path, form, classes, caplog):
    caplog.set_level("INFO")
    masks = LESION, np.zeros_like(LESION)
    found = named_pixels(tmp_path, map(BINARY[form], masks), classes)
    np.testing.assert_array_equal(found, np.where(masks, "lesion", "background"))
    assert "lesion 3" in caplog.text and "background 9" in caplog.text


def test_blurred_outlines_and_ones_are_binary_too(tmp_path):
    soft = np.uint8([[0] * 40 + [*range(0, 256, 16)] + [255] * 40])
    assert (named_pixels(tmp_path, [Image.fromarray(soft)], "skin,mole")[0] == "mole").sum() == 48
    (ones := tmp_path / "ones").mkdir()
    [found] = named_pixels(ones, [Image.fromarray(np.uint8(LESION))], "mole,")
    np.testing.assert_array_equal(found == "mole", LESION)


def test_a_flag_makes_white_void(tmp_path):
    [found] = named_pixels(tmp_path, [BINARY["grey"](LESION)], "a,b", mask_values="indices")
    np.testing.assert_array_equal(found, np.where(LESION, "void", "a"))


def test_a_white_class_fills_a_whole_mask(tmp_path):
    masks = [Image.new("RGB", (2, 2), colour) for colour in ("white", "blue")]
    found = named_pixels(tmp_path, masks, "paving,255,255,255\nroof,0,0,255\ntree,0,255,0")
    assert [one[0, 0] for one in found] == ["paving", "roof"]


def test_masks_that_fit_no_image_are_named(tmp_path, caplog):
    make(tmp_path, "i/a.jpg", "m/a_mask.png", "m/a_mask_1.png")
    open_folder(tmp_path / "i", tmp_path / "m", classes="a,b")
    assert "the mask of no image: a_mask_1.png" in caplog.text
