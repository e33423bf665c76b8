import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.files import table_cells
from tests.data_files import again, assert_edge_agrees, names_of, on_the_edge, text_of, written
from train.data.loading import load_dataset
from train.data.readers import bulk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 3)).round(3) * [1, 10, 0.5]
NAMES = ["walk", "läuft schnell", "sit"] * 10
HEADER = ["a", "b", "c", "label"]
ROWS = [[*x, name] for x, name in zip(X.tolist(), NAMES, strict=True)]
CLEAN = text_of([HEADER, *ROWS])


@pytest.fixture(params=["numpy", "arrow"])
def load(request, tmp_path, monkeypatch):
    """Text as both parts of a data set. Arrow gets it in pieces of a few rows."""
    if request.param == "arrow":
        for name, value in (("_LEAST_BYTES", 1), ("_PIECE_CHARACTERS", 9), ("_ROWS_IN_PIECE", 4)):
            monkeypatch.setattr(bulk, name, value)

    def load(text, **options):
        path = written(tmp_path / "t.csv", text)
        return load_dataset(path, path, **options)

    return load


def commas(text):
    return text.replace(".", ",")


def quoted(rows):
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    "no header": text_of(ROWS),
    "label first": text_of([row[3], *row[:3]] for row in ROWS),
    "label inside": text_of([row[0], row[3], *row[1:3]] for row in [HEADER, *ROWS]),
    "label of another name": CLEAN.replace("label", "activity"),
    "tabs": text_of([HEADER, *ROWS], "\t"),
    "bars": text_of([HEADER, *ROWS], "|"),
    "spaces": text_of([[*row[:3], f'"{row[3]}"'] for row in ROWS], "   "),
    "decimal commas": commas(text_of([HEADER, *ROWS], ";")),
    "decimal commas and tabs": commas(text_of(ROWS, "\t")),
    "quoted decimal commas": quoted([[commas(str(cell)) for cell in row] for row in ROWS]),
    "quoted": quoted([HEADER, *ROWS]),
    "padded": text_of([HEADER, *ROWS], " ,  ").replace("\n", " \n"),
    "padded quotes": text_of([[*row[:3], f'"{row[3]}"'] for row in ROWS], ", "),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Western": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": "\n\n" + CLEAN.replace("sit\n", "sit\n\n  \n,,,\n"),
    "title": "Trial 3,,,\nRate,100,,\n\n" + CLEAN,
    "title and no header": "Trial 3\n" + text_of(ROWS),
    "units": text_of([HEADER, ["g", "g", "g", ""], *ROWS]),
    "savetxt header": "# " + CLEAN.replace("sit\n", "sit\n# a pause\n"),
    "joined files": text_of([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "minus signs": CLEAN.replace("-", "−"),
    "pandas": text_of([["", 0, 1, 2, "label"], *([at, *row] for at, row in enumerate(ROWS))]),
    "R": text_of([HEADER, *([at, *row] for at, row in enumerate(ROWS))]),
    "numbers as names": text_of([[400, 402, 404, "class"], *ROWS]),
    "ids and dates": text_of(
        [["ID", "when", *HEADER], *([-at, f"2024-03-{at + 1}", *r] for at, r in enumerate(ROWS))]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_samples(load, tmp_path, form):
    data = load(FORMS[form])
    np.testing.assert_array_equal(data.train.x, X.astype(np.float32))
    assert names_of(data, data.train) == NAMES
    assert_edge_agrees(data, data.train, tmp_path / "t.csv")


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "classes",
    [
        ["1.0", "007", "7"],
        ["NA", "None", "nan"],
        ["1,5", "a.b", 'é"猫', "#1"],
        ["<=50K", ">50K", "fault:2"],
    ],
)
def test_class_names_come_back_as_written(load, classes, delimiter):
    rows = [[classes[at % len(classes)], *x] for at, x in enumerate(X.tolist())]
    if delimiter == ";":
        rows = [[row[0], *(commas(str(cell)) for cell in row[1:])] for row in rows]
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    data = load(file.getvalue(), label="first")
    assert names_of(data, data.train) == [row[0] for row in rows]


def test_names_that_look_alike(load):
    data = load(CLEAN.replace("läuft", "la\u0308uft", 1).replace("walk", "Walk", 1))
    assert len(data.classes) == 4 and "'Walk' and 'walk' count as different" in data.summary()


Y = np.arange(300) // 100  # sorted, so that the first lines show few classes
FLOATS, COUNTS = RNG.normal(size=(300, 3)).round(4), RNG.integers(0, 17, (300, 3))


@pytest.mark.parametrize(
    ("columns", "place"),
    [
        ((Y, FLOATS), 1),
        ((FLOATS, Y), 4),
        ((0 * Y, COUNTS, Y), 5),
        ((Y, COUNTS, 0 * Y), 1),
        ((Y // 2, COUNTS, 0 * Y), 1),
        ((RNG.permutation(300), FLOATS, Y), 5),
    ],
)
def test_a_clear_label_is_found_and_reported(load, columns, place):
    table = np.column_stack(columns)
    data = load(text_of([f"{cell:g}" for cell in row] for row in table))
    np.testing.assert_array_equal(data.train.y, table[:, place - 1])
    assert f"label is column {place} of" in data.summary()


@pytest.mark.parametrize(
    "text",
    [
        text_of(np.column_stack((COUNTS, Y))),
        text_of(np.column_stack((Y // 2, FLOATS, Y))),
        text_of(FLOATS),
        text_of(np.column_stack((COUNTS, 0 * Y + 1))),
        text_of(np.column_stack((FLOATS, RNG.permutation(300)))),
        text_of([list("abcde"), *np.column_stack((FLOATS[:, 0], Y, FLOATS[:, 1:], Y % 2))]),
        text_of([*row, "left"] for row in ROWS),
        text_of(["MF"[at % 2], *x, y] for at, (x, y) in enumerate(zip(FLOATS, Y, strict=True))),
        text_of([["a", "class", "c", "label"], *ROWS]),
        text_of([["x", "y", "z"], *FLOATS]),
        text_of([[400, 402, 404, "variety"], *ROWS]),
    ],
)
def test_an_unclear_label_is_asked_for(load, text):
    with pytest.raises(UserError, match="--label"):
        load(text)


@pytest.mark.parametrize("label", ["c", "C", "3", 3])
def test_columns_by_name_or_number(load, label):
    text = text_of([["a", "note", "c", "d"], *np.column_stack((COUNTS[:, :2], Y, COUNTS[:, 2]))])
    for options in ({"ignore": "note"}, {"ignore": [2]}, {"columns": ["first", "last"]}):
        data = load(text, label=label, **options)
        np.testing.assert_array_equal(data.train.x, COUNTS[:, ::2])
        np.testing.assert_array_equal(data.train.y, Y)


def test_a_column_named_time_is_kept_on_request(load):
    text = CLEAN.replace("a,b", "time,b", 1)
    assert "left out: column 1 ('time')" in load(text).summary()
    assert load(text, columns=["time", "b", "c"]).train.x.shape == (30, 3)


def with_cell(row, column, cell, header=(HEADER,)):
    rows = [list(row) for row in ROWS]
    rows[row][column : column + 1] = cell
    return text_of([*header, *rows])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(20, 1, ["1.2.3"]), r"t\.csv, row 22, column 2 \('b'\): '1.2.3' is not a number"),
        ("Title\n\n" + with_cell(28, 0, [""]), "row 32, column 1 .*an empty cell"),
        (with_cell(0, 2, ["abc"], ()), "row 1, column 3: 'abc'"),
        (with_cell(0, 0, ["#DIV/0!"], ()), "row 1, column 1: '#DIV/0!'"),
        (with_cell(5, 2, ["NaN"]), "row 7, column 3 .*'NaN' is not a reading"),
        (with_cell(5, 2, ["1e999"]), "row 7, column 3"),
        (with_cell(5, 2, ['"1,234"']), "row 7, column 3 .*decimals or thousands"),
        (with_cell(9, 3, [""]), "row 11, column 4 .*label is empty"),
        (with_cell(9, 1, []), "row 11: the other rows have 4 cells and this one 3"),
        (with_cell(0, 1, [], ()), "row 1: the other rows"),
        (with_cell(9, 1, [1, 2]), "row 11: .* this one 5"),
        (with_cell(25, 3, ['"sit']), "row 27: a quote is not closed"),
        ("a\tlabel\n1,234\tx\n12\ty\n", "decimals or thousands"),
        ("a;label\n1.234;x\n12;y\n", "decimals or thousands"),
        ("ERR,\n" + text_of(ROWS), "row 1: the other rows"),
        (
            text_of(
                [
                    ["id", *HEADER],
                    *([at, *r] for at, r in enumerate(ROWS)),
                    ["Total", 1, 2, 3, "sit"],
                ]
            ),
            "row 32, .*'Total'",
        ),
        ("", "no rows"),
        ("a,b,label\n", "no rows"),
    ],
)
def test_a_fault_is_placed(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "kind"}, "no column 'kind'; give one of a, b, c, label, first"),
        ({"label": 0}, "from 1 to 4"),
        ({"ignore": ["a", "b", "c"]}, "no column of readings left"),
        ({"stride": 3}, "give --window too"),
        ({"order": "columns"}, "and --shape"),
    ],
)
def test_a_bad_option_is_named(load, options, message):
    with pytest.raises(UserError, match=message):
        load(CLEAN, **options)


def test_the_edge_finds_the_columns_in_any_table(tmp_path):
    full = [[f"n{at}", *row] for at, row in enumerate(ROWS)]
    path = written(tmp_path / "t.csv", text_of([["note", *HEADER], *full]))
    data = load_dataset(path, path, ignore=["note"])
    for rows in (
        full,
        X,
        ROWS,
        [row[:4] for row in full],
        [[*row[:4], ""] for row in full],
        [["C", "extra", "A", "B"], *([c, "?", a, b] for a, b, c in X)],
    ):
        assert_edge_agrees(data, data.train, written(tmp_path / "e.csv", text_of(rows)))
    for rows in (X[:1], [HEADER, ROWS[0]], full[:1]):
        assert_edge_agrees(data, data.train.take([0]), written(tmp_path / "e.csv", text_of(rows)))
    for rows, message in (([["a", "b", "d"], *X], "no column 'c'"), (X[:, :2], "model takes 3")):
        with pytest.raises(UserError, match=message):
            on_the_edge(data, written(tmp_path / "e.csv", text_of(rows)))


def test_the_edge_does_not_guess_which_column_is_gone(tmp_path):
    table = np.column_stack((COUNTS[:, 0], FLOATS, Y))
    data = load_dataset(written(tmp_path / "t.csv", text_of(table)), label="last", ignore=[1])
    with pytest.raises(UserError, match="nothing says which"):
        on_the_edge(data, written(tmp_path / "e.csv", text_of(table[:, 1:])))


def test_tables_for_a_fleet_of_arrays(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=X, y=NAMES)
    data = load_dataset(path, written(tmp_path / "t.csv", CLEAN))
    assert names_of(data, data.test) == NAMES
    for text in (CLEAN, text_of(X), text_of(ROWS)):
        assert_edge_agrees(data, data.train, written(tmp_path / "t.csv", text))


def test_a_folder_of_a_train_and_a_test_table(tmp_path):
    written(tmp_path / "set.tra", text_of(ROWS[:21]))
    written(tmp_path / "set.TES.gz", gzip.compress(text_of(ROWS[21:]).encode()))
    written(tmp_path / "README.txt", "1 2 3")
    data = load_dataset(tmp_path)
    assert (len(data.train), len(data.test)) == (21, 9)
    written(tmp_path / "other_TRAIN.tsv", CLEAN)
    with pytest.raises(UserError, match="several data sets"):
        load_dataset(tmp_path)


def test_a_table_is_read_again_as_it_was_first(tmp_path):
    path = written(tmp_path / "t.csv", text_of(np.column_stack((COUNTS, Y))))
    for test in (None, path):
        data = load_dataset(path, test, label="last", ignore=[2], seed=3)
        train = again(data, data.source, seed=3)
        assert np.array_equal(train.x, data.train.x) and np.array_equal(train.y, data.train.y)
        assert test or np.array_equal(again(data, path, "test", seed=3).x, data.test.x)
    assert again(data, path, "test").x.shape == (300, 2)


def test_the_row_of_a_fault_far_into_a_file(load, monkeypatch):
    monkeypatch.setattr(table_cells, "PIECE_CHARACTERS", 1000)
    with pytest.raises(UserError, match="row 902, column 1"):
        load(CLEAN + text_of(ROWS) * 29 + "x,1,2,sit\n")


@given(st.lists(st.floats(-1e30, 1e30) | st.integers(-(2**40), 2**40), min_size=2, max_size=8))
def test_narrowing_loses_nothing_that_a_device_would_see(values):
    x = np.array(values, float)[:, None]
    narrow = bulk.narrowed(x)
    np.testing.assert_array_equal(narrow.astype(np.float32), x.astype(np.float32))
    assert (x % 1).any() or (narrow == x).all()
