"""Tags, lists and class files as people type them and spreadsheets save them."""

import csv

import pytest

from miml_jax.errors import InputError
from miml_jax.io.classes import default_colours, read_classes
from miml_jax.io.lists import read_list
from miml_jax.io.spreadsheet import write_csv
from miml_jax.io.tags import read_tags

NAMES = ("a/1.jpg", "b/1.jpg", "café.jpg", "x.jpg", "y.png")


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "file.csv").write_bytes(text.encode())
        return tmp_path / "file.csv"

    return write


@pytest.mark.parametrize("classes", [None, ("cow", "grass")])
@pytest.mark.parametrize(
    "text",
    [
        "image,tag\nx.jpg,cow\nx.jpg,grass\ny.png,cow\n",
        "x.jpg,cow,grass\ny.png,cow",
        "\ufeffImage;Tags\r\n\r\nx.bmp;Cow ;grass\r\n;;\r\ny;cow\r\n",
        'file name,labels,note\nx.jpg,"cow, grass",blurred\ny.png,cow,\n',
        "x.jpg,cow;grass\ny.png,cow\n",
        "x.jpg;cow,grass\ny.png;cow\n",
        "tags\timage\ncow|grass\tC:\\photos\\x.jpg\ncow\t./y.png\n",
        "My tags\n\nimage,tags\nx,\"['cow', 'grass']\"\ny,cow\n",
        "image,cow,grass\nx.jpg,1,1\ny.png,1,0\n",
        ",image,cow,grass\n0,x.jpg,TRUE,TRUE\n1,y.png,TRUE,FALSE\n",
        "image,cow,grass,note\nx.jpg,1e+00,1.0,fine\ny.png,1,,dark\nTotal,2,1\n",
        "filename, cow, grass, Unlabeled\nx.jpg, 1, 1, 0\ny.png, 1, 0, 0\ncafé.jpg, 0, 0, 1\n",
        "annotation_id,annotator,kind,id,image\n1,1,"
        '"{""choices"": [""cow"", ""grass""]}",1,/d/?d=x.jpg\n'
        "2,1,cow,2,/data/upload/1/0badf00d-y.png\n",
        "sep=;\nimage;tag\nx;cow\nx;grass\nimage;tag\ny;cow\n",
    ],
)
def test_every_form_gives_the_same_tags(file, text, classes):
    assert read_tags(file(text), NAMES, classes) == (("cow", "grass"), {3: {0, 1}, 4: {0}})


def test_spaces_separate_only_known_classes(file):
    tags = read_tags(file("x,cow grass\ny,sea cow\ncafé,\n"), NAMES, ("cow", "grass", "sea cow"))
    assert tags.present == {3: {0, 1}, 4: {2}, 2: set()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,tag\n\nx.jpg,cwo\n", r"file\.csv, line 3: there is no class 'cwo'.*'cow'"),
        ("cafe.jpg,cow\nx.jpg,cow\n", r"line 1: there is no image 'cafe.jpg'.*'café.jpg'"),
        ("1,cow\n", r"line 1: '1' could be 'a/1.jpg' or 'b/1.jpg'"),
        ('x,"cow\ny,grass\n', r"line \d"),
        ("image,cow\nx,1\ny,#N/A\ncafé,0\n", "line 3: the column 'cow' should hold 0 or 1"),
        ("\n", "is empty"),
    ],
)
def test_bad_tags_name_the_cause(file, text, message):
    with pytest.raises(InputError, match=message):
        read_tags(file(text), NAMES, ("cow", "grass"))


def test_lists_match_by_stem(file):
    path = file("\ufeffx.bmp\r\n\r\n y \r\nb\\1.jpg\r\nCafe\u0301\r\nx.jpg\r\n")
    assert read_list(path, NAMES).tolist() == [3, 4, 1, 2]
    with pytest.raises(InputError, match=r"line 2: there is no image 'xx'.*'x.jpg'"):
        read_list(file("y\nxx\n"), NAMES)


def test_text_stays_text(tmp_path):
    classes = ("=1+1", "<b>x</b>", "it's", "@a", "'-b")
    write_csv(tmp_path / "t.csv", ("image", "tag", "score"), [("x.jpg", c, -1.5) for c in classes])
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1:]
    assert [row[1] for row in rows] == ["'=1+1", "<b>x</b>", "it's", "'@a", "''-b"]
    assert rows[0][2] == "-1.5"
    assert read_tags(tmp_path / "t.csv", NAMES, classes).present == {3: {0, 1, 2, 3, 4}}


@pytest.mark.parametrize(
    "text",
    [
        "class,r,g,b\ncow,1,2,3\nsea cow,4,5,6\n",
        "\ufeffcow;1;2;3\r\n\r\nsea cow ;4;5;6\r\n",
        "id,Blue,Green,Red,Name\n0,3,2,1,cow\n1,6,5,4,sea cow\n2,0,0,0,Void\n",
    ],
)
def test_colour_tables(file, text):
    classes = read_classes(file(text))
    assert classes.names == ("cow", "sea cow")
    assert classes.colours.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_class_names(file):
    assert read_classes(file("__ignore__\r\ncow\r\n\r\nsea cow\r\n")).names == ("cow", "sea cow")
    assert read_classes("cow, sea cow").names == ("cow", "sea cow")
    assert len({tuple(colour) for colour in default_colours(255)}) == 255
    for text, message in [("cow\nCow\n", "line 2.*twice"), ("cow,1,2,300\n", "0 to 255")]:
        with pytest.raises(InputError, match=message):
            read_classes(file(text))
    with pytest.raises(InputError, match=r"no file classes\.txt"):
        read_classes("classes.txt")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.csv", "name\ngrass\ntotal\n"),
        ("c.csv", "Label;Note\ngrass;green\ntotal;all\n"),
        ("c.csv", "name,color\ngrass,#00aa00\ntotal,#aa5500\n"),
        ("c.csv", "Pixel Value, Class\n0, grass\n1, total\n"),
        ("c.csv", "0,grass\n1,total\n"),
        ("c.csv", "grass,0\ntotal,1\n"),
        ("c.csv", "class,r,g,b\ngrass,1,2,3\ntotal,4,5,6\n"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\ngrass:0,0,0::\ntotal:9,8,7::\n"),
        ("data.yaml", "nc: 2\nnames:\n  1: total\n  0: grass\n"),
        ("data.yml", "names: ['grass', total]\n"),
    ],
)
def test_other_tools_class_lists(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    classes = read_classes(tmp_path / name)
    assert (classes.names, classes.indices) == (("grass", "total"), (0, 1))


def test_indices_are_kept_and_yaml_is_not_a_list_of_names(file):
    assert read_classes(file("id,name\n7,road\n26,car\n")).indices == (7, 26)
    with pytest.raises(InputError, match=r"line 1.*YAML"):
        read_classes(file("nc: 2\nnames:\n  0: grass\n"))


def test_tick_columns_may_be_called_class_and_a_flag_picks_columns(file):
    assert read_tags(file("image,class_1,class_2\nx,0,1\n"), NAMES) == (
        ("class_1", "class_2"),
        {3: {1}},
    )
    path = file("annotation_id,image,animal,light\n1,x,cow,dim\n")
    with pytest.raises(InputError, match=r"animal or light.*--tag_columns"):
        read_tags(path, NAMES)
    assert read_tags(path, NAMES, None, ["animal"]).classes == ("cow",)


def test_a_latin_1_file_name_survives_a_table(tmp_path):
    name = b"caf\xe9.jpg".decode(errors="surrogateescape")
    write_csv(tmp_path / "t.csv", ("image", "tag"), [(name, "c\x01ow")])
    assert read_tags(tmp_path / "t.csv", ["x.jpg", name], ["cow"]).present == {1: {0}}
