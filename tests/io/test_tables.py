import numpy as np
import pytest
import scipy.io
import scipy.sparse

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.sources.tables import read_table

FEATURES = [[[1.5, 20], [2.5, 30]], [[3.5, 45], [0, 0]], [[4.5, 50], [5.5, 70]]]
PLAIN = "1,1,1.5,20\n1,1,2.5,30\n0,2,3.5,45\n1,3,4.5,50\n1,3,5.5,70\n"
ARFF = r"""% a comment
@RELATION x
@attribute id {a,b,c}
@attribute 'the bag' relational
  @attribute f0 numeric
  @attribute f1 numeric
@end 'the bag'
@attribute cow {0,1}
@attribute 'sea cow' {0,1}
@data
a, "1.5, 20\n2.5, 30", 1, 0
b,'3.5,45',0,?
c,"4.5,50\n5.5,70",1,1
"""


def read(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    return read_table(folder / name, **options)


def check(dataset, classes=("positive",), tags=((1,), (-1,), (1,))):
    np.testing.assert_array_equal(dataset.bags.features, FEATURES)
    np.testing.assert_array_equal(dataset.truth.tags, tags)
    assert dataset.classes == classes


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN + "Total,10,17.5,215\n",
        "\n".join(" ".join(f"{float(x):e}" for x in line.split(",")) for line in PLAIN.split()),
        "\ufeff" + PLAIN.replace(",", ";").replace(".", ",").replace("\n", "\r\n\r\n"),
        "Title\nLabel\tBag ID\tu\tv\n" + PLAIN.replace(",", "\t"),
        "bag,u,v,class\na,1.5,20,+1\nb,3.5,45,-1\nc,4.5,50,1.0\na,2.5,30,1\nc,5.5,70,1\n",
        "a,a1,1.5,20,yes\na,a2,2.5,30,yes\nb,b1,3.5,45,no\nc,c1,4.5,50,yes\nc,c2,5.5,70,yes\n",
    ],
)
def test_csv_forms(tmp_path, text):
    dataset = read(tmp_path, "x.csv", text)
    check(dataset)
    assert (dataset.truth.regions == UNLABELLED).all()


def test_an_open_layout_names_the_flag_that_settles_it(tmp_path):
    text = "bag,u,v,cow,owl\na,1.5,20,1,0\na,2.5,30,1,0\nb,3.5,45,0,0\nc,4.5,50,1,1\nc,5.5,70,1,1\n"
    with pytest.raises(InputError, match=r"cow or owl.*--label_columns"):
        read(tmp_path, "x.csv", text)
    dataset = read(tmp_path, "x.csv", text, label_columns=["Cow", "5"])
    check(dataset, ("cow", "owl"), [[1, -1], [-1, -1], [1, 1]])
    with pytest.raises(InputError, match="--bag_column"):
        read(tmp_path, "x.csv", "1,7,8,2.5\n0,9,3,3.5\n")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("NaN,45", r"line 3 \(bag '2'\): the feature 'NaN'"),
        ('"3,500",45', r"line 3 .*'3,500' is not a finite number"),
        ("3.5", "line 3 has 3 values, not 4"),
        ("1e99,45", "Bag '2'"),
    ],
)
def test_bad_numbers_name_their_place(tmp_path, bad, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, "x.csv", PLAIN.replace("3.5,45", bad))


def test_sival_layout_has_instance_labels(tmp_path):
    text = "a,1,1.5,20,1.\na,2,2.5,30,0.\nb,3,3.5,45,0.\nc,4,4.5,50,?.\nc,5,5.5,70,1. | note\n"
    with pytest.raises(InputError, match="--ignore_columns 2"):
        read(tmp_path, "x.data", text)
    names = "0,1.\nbag_id: a,b,c.\ninstance_id: 1,2,3,4,5.\nu: continuous.\nv: continuous.\n"
    dataset = read(tmp_path, "x.names", names)
    check(dataset)
    assert dataset.truth.regions[dataset.bags.mask].tolist() == [
        0,
        NO_CLASS,
        NO_CLASS,
        NO_ANSWER,
        0,
    ]
    assert dataset.pixels.sum() == 2


def test_arff_with_and_without_its_xml(tmp_path):
    check(read(tmp_path, "x.arff", ARFF), ("cow", "sea cow"), [[1, -1], [-1, 0], [1, 1]])
    (tmp_path / "x.xml").write_text('<labels xmlns="urn:labels"><label name="cow"/></labels>')
    dataset = read_table(tmp_path / "x.arff")
    check(dataset)
    assert dataset.names == ("a", "b", "c")
    with pytest.raises(InputError, match="line 13"):
        read(tmp_path, "x.arff", ARFF[:-9])


def test_matlab_layouts(tmp_path):
    path, cells = tmp_path / "x.mat", np.empty((3, 2), object)
    for index, (bag, label) in enumerate(
        [(FEATURES[0], 1), (FEATURES[1][:1], 0), (FEATURES[2], 1)]
    ):
        cells[index] = np.array(bag), np.array([[label]])
    flat = {"X": np.vstack(cells[:, 0]), "bag_ids": [1, 1, 2, 3, 3], "y": [1, 1, -1, 1, 1]}
    for variables in ({"data": cells}, {"bags": cells[:, :1], "target": [[1, -1, 1]]}, flat):
        scipy.io.savemat(path, variables)
        check(read_table(path))
    scipy.io.savemat(path, {"bags": cells[:, :1], "y": [1, 0, 1], "fold": [0, 0, 1]})
    with pytest.raises(InputError, match=r"y or fold.*--label_columns"):
        read_table(path)
    check(read_table(path, label_columns=["y"]))
    with pytest.raises(InputError, match="not a MATLAB file"):
        read(tmp_path, "x.mat", "text")


def test_matlab_struct_of_sparse_bags_with_named_labels(tmp_path):
    bags = np.empty((3, 1), object)
    for row, bag in enumerate(FEATURES):
        bags[row, 0] = scipy.sparse.csc_matrix(bag)
    labels = np.array(["cow", "owl", "cow"], object)
    scipy.io.savemat(tmp_path / "x.mat", {"data": {"bags": bags, "labels": labels}})
    dataset = read_table(tmp_path / "x.mat")
    np.testing.assert_array_equal(dataset.bags.features, FEATURES)
    assert dataset.classes == ("cow", "owl")
    assert dataset.truth.tags.tolist() == [[1, -1], [-1, 1], [1, -1]]


def test_birdsong_layout(tmp_path):
    (tmp_path / "s_class_names.txt").write_text("1\tcow\n2\towl\n")
    (tmp_path / "s_bag_labels.txt").write_text("bag_id, [labels]\n1,1\n2\n3,1,2\n")
    (tmp_path / "s_instance_labels.txt").write_text("bag_id, label\n1,1\n1,-1\n2,-1\n3,2\n3,1\n")
    rows = "".join(f"{line[2:]}\n" for line in PLAIN.splitlines())
    dataset = read(tmp_path, "s_features.txt", "bag_id, [features]\n" + rows)
    check(dataset, ("cow", "owl"), [[1, -1], [-1, -1], [1, 1]])
    assert dataset.truth.regions[dataset.bags.mask].tolist() == [0, NO_ANSWER, NO_ANSWER, 1, 0]


def test_birdsong_files_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "s_class_names.txt").write_text('Species\n\n"1"\t"cow"\n"2.0"\t"owl"\n')
    (tmp_path / "s_bag_labels.txt").write_text("bag_id,,\n1.0,1.0,\n2.0,,\n3.0,1E+00,2\n")
    (tmp_path / "s_instance_labels.txt").write_text("1,1.0\n1,-1.0\n2,-1\n3,2\n3,1\n")
    rows = "".join(f"{line[2:]},note\n" for line in PLAIN.splitlines())
    dataset = read(tmp_path, "s_features.txt", rows, ignore_columns=["4"])
    check(dataset, ("cow", "owl"), [[1, -1], [-1, -1], [1, 1]])
    assert dataset.truth.regions[dataset.bags.mask].tolist() == [0, NO_ANSWER, NO_ANSWER, 1, 0]
    (tmp_path / "s_instance_labels.txt").write_text("1,1\n1,\n2,-1\n3,2\n3,1\n")
    with pytest.raises(InputError, match="line 2 should have a bag and a class"):
        read_table(tmp_path, ignore_columns=["4"])


def test_the_three_musk_files_agree(data):
    first, *others = (read_table(data / f"bags/musk/musk1.{x}") for x in ("csv", "data", "mat"))
    assert (first.bags.mask.sum(), (first.truth.tags == 1).sum()) == (476, 47)
    for other in others:
        np.testing.assert_equal((*other.bags, *other.truth), (*first.bags, *first.truth))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("birds/miml_birds.arff", (257, 38, 19, 0)),
        ("scene/scene_MIML.mat", (2000, 15, 5, 0)),
        ("hja_birdsong", (548, 38, 13, 4998)),
    ],
)
def test_published_sets(data, name, counts):
    dataset = read_table(data / "bags" / name)
    bags, _, features = dataset.bags.features.shape
    assert (bags, features, len(dataset.classes), dataset.pixels.sum()) == counts


@pytest.mark.parametrize(
    "text",
    [
        "bag;label;x\nm;1;0,5\nn;0;1.250,5\n",
        'bag,label,x\nm,1,0.5\nn,0,"1,250.5"\n',
        "Unnamed: 0,bag,label,x\n0,m,1,0.5\n1,n,0,1250.5\n",
        ",bag,label,x\n0,m,1,0.5\n1,n,0,1250.5\n",
    ],
)
def test_thousands_marks_and_the_index_of_pandas(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert read_table(tmp_path / "t.csv").bags.features.tolist() == [[[0.5]], [[1250.5]]]


def test_instance_labels_in_a_cell_array(tmp_path):
    bags, labels = np.empty((2, 3, 1), object)
    for bag, own in enumerate(([1, 1], [2, 1], [2, 2])):
        bags[bag, 0], labels[bag, 0] = np.full((2, 4), bag + 0.5), np.float64(own)[:, None]
    scipy.io.savemat(tmp_path / "t.mat", {"X": bags, "y": labels, "Y": [[1, 0], [1, 1], [0, 1]]})
    assert read_table(tmp_path / "t.mat").truth.regions.tolist() == [[0, 0], [1, 0], [1, 1]]
