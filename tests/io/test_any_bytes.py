"""Whatever is done to a file, its reader gives a value or an `InputError`, in bounded memory."""

import contextlib
import io
import json
import tracemalloc

import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io.bands import Scaling, read_planes
from miml_jax.io.classes import read_classes
from miml_jax.io.label_studio import encode_brush
from miml_jax.io.labelled import open_folder
from miml_jax.io.tags import read_tags
from miml_jax.sources.tables import read_table

MASK = np.eye(8, dtype=np.uint8)
MOST_BYTES = 2**30


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def as_image(path):
    return read_planes(path, Scaling())


def as_masks(path):
    return open_folder(path.parent.parent / "images", path.parent, classes="background,cow")


def as_export(path):
    return open_folder(path.parent.parent / "images", path)


FILES = {
    "a.png": (saved(lambda file: Image.fromarray(MASK).save(file, "PNG")), as_masks),
    "a.jpg": (saved(lambda file: Image.fromarray(MASK).save(file, "JPEG")), as_image),
    "a.tif": (saved(lambda f: tifffile.imwrite(f, np.uint16(MASK), compression="zlib")), as_image),
    "a.txt": (b"1 0.2 0.2 0.8 0.2 0.5 0.9\n0 0.5 0.5 0.1 0.1\n", as_masks),
    "classes.csv": (b"id,name,color\n0,cow,#aa5500\n1,sky,#0000ff\n", read_classes),
    "labelmap.txt": (b"# label\ncow:1,2,3::\nsky:4,5,6::\n", read_classes),
    "data.yaml": (b"nc: 2\nnames:\n  0: cow\n  1: sky\n", read_classes),
    "tags.csv": (b"image,cow,sky\na.png,1,0\n", lambda path: read_tags(path, ["a.png"])),
    "bags.csv": (b"bag,label,x\nm,1,0.5\nm,1,2\nn,0,3\n", read_table),
}
SIZE = {"original_width": 8, "original_height": 8}
EXPORTS = [
    {
        "images": [{"id": 1, "file_name": "a.png", "height": 8, "width": 8}],
        "categories": [{"id": 1, "name": "cow"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "segmentation": one, "bbox": [1, 1, 2, 2]}
            for one in ([[0, 0, 5, 0, 5, 5]], {"size": [8, 8], "counts": [60, 4]}, [])
        ],
    },
    {
        "imagePath": "a.png",
        "flags": {"cow": True},
        "shapes": [
            {"label": "cow", "shape_type": kind, "points": [[1, 1], [4, 4]]}
            for kind in ("circle", "line", "rectangle")
        ],
    },
    [
        {
            "data": {"image": "a.png"},
            "annotations": [
                {
                    "result": [
                        SIZE | {"value": {"brushlabels": ["cow"], "rle": encode_brush(MASK)}},
                        SIZE | {"value": {"keypointlabels": ["cow"], "x": 5, "y": 5}},
                    ]
                }
            ],
        }
    ],
]
ODD = [
    None,
    -1,
    0,
    10**12,
    1e300,
    float("nan"),
    "",
    "\x00",
    "7",
    [],
    [[]],
    {},
    True,
    [10**9, 10**9],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("any")
    (root / "images").mkdir()
    Image.fromarray(MASK).save(root / "images" / "a.png")
    return root


def read(folder, name, content, reader):
    """Whether it gave a value."""
    (path := folder / name / name).parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    tracemalloc.start()
    try:
        with contextlib.suppress(InputError):
            return reader(path) is not None
        return False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_BYTES


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), max_size=3))
def test_changed_bytes(folder, name, changes):
    content, reader = FILES[name]
    for share, length, new in changes:
        at = int(share * len(content))
        content = content[:at] + new + content[at + length :]
    assert read(folder, name, content, reader) or changes


def changed(value):
    """Every way to put an odd value in the place of one part."""
    yield from ODD
    parts = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:4])
        if isinstance(value, list)
        else ()
    )
    for key, part in parts:
        for other in changed(part):
            copy = value.copy()
            copy[key] = other
            yield copy


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export", EXPORTS, ids=["coco", "labelme", "label studio"])
def test_odd_values_anywhere_in_an_export(folder, export):
    assert read(folder, "e.json", json.dumps(export).encode(), as_export)
    results = [
        read(folder, "e.json", json.dumps(one).encode(), as_export) for one in changed(export)
    ]
    assert not all(results)


@pytest.mark.parametrize("content", [b"[" * 100_000, b"1" * 5000], ids=["deep", "long"])
def test_json_past_pythons_limits(folder, content):
    assert not read(folder, "e.json", content, as_export)


def test_a_sparse_matrix_is_measured_before_it_is_filled(folder):
    features = scipy.sparse.csc_array((100_000, 50_000))
    content = saved(lambda file: scipy.io.savemat(file, {"features": features}))
    assert not read(folder, "bags.mat", content, read_table)
