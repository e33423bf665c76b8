import json

import pytest

from benchmarks.synthetic import random_encoder
from fewbytes.errors import UserError
from train.relearn.logs import read_labels, read_results

ENCODER = random_encoder(8, 4, 4)
HEADER = "device,from,to,label\n"


def at(second):
    return f"2027-01-01T00:00:{second:02}Z"


def result(second, **more):
    fields = {"device": "a", "sequence": second, "sample": 0, "sample_time": at(second)}
    return (
        json.dumps(fields | {"tag": f"{ENCODER.tag:06x}", "payload": f"12{second:02x}"} | more)
        + "\n"
    )


def read(folder, table, *lines):
    (folder / "labels.csv").write_text(table, encoding="utf-8")
    (folder / "results.jsonl").write_text("".join(lines))
    stretches = read_labels(folder / "labels.csv")
    return read_results([folder / "results.jsonl"] * 2, stretches, [ENCODER])[ENCODER.name]


def test_results_are_joined_by_device_and_time_and_count_once(tmp_path, capsys):
    table = (
        "\ufeffWhat we saw\r\n\r\nLabel;Device;note;From;To\r\n"
        f"'=1, or so;a;;2027-01-01 01:00:02+01:00;{at(3)}\r\n007;a;x;{at(5)};{at(9)}\r\n"
        f";a;;{at(0)};{at(1)}\r\nother;b;;{at(0)};{at(9)}\r\n"
    )
    lines = [result(second) for second in (5, 1, 3, 2, 4)]
    lines += [result(6, tag="abcdef"), result(7, device="c"), result(8)[:-20]]
    logged = read(tmp_path, table, *lines)
    assert logged.labels == ["=1, or so", "=1, or so", "007"]
    assert logged.levels.tolist() == [[1, 2, 0, 2], [1, 2, 0, 3], [1, 2, 0, 5]]
    said = capsys.readouterr().err
    assert "tag abcdef" in said and "match no result: 7" in said and "have no label" in said


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ("device,label\na,x", result(1), "columns device, from, to, label"),
        (HEADER, result(1), "no row with a label"),
        (f"{HEADER}a,2027-01-01 00:00:00,{at(2)},x", result(1), "row 2: .* with its zone"),
        (f"{HEADER}a,{at(2)},{at(0)},x", result(1), "ends before"),
        (f"{HEADER}a,{at(0)},{at(2)},?", result(1), "cannot be named"),
        (f"{HEADER}a,{at(0)},{at(2)},x,y", result(1), "more cells"),
        (f"{HEADER}a,{at(0)},{at(4)},x\na,{at(1)},{at(2)},y", result(1), "Rows 2 and 3"),
        (f"{HEADER}a,{at(2)},{at(3)},x", result(1), "No result .* sample_time"),
        (f"{HEADER}a,{at(0)},{at(2)},x", f'{{"device":"a","time":"{at(1)}"}}', "older server"),
        (f"{HEADER}a,{at(0)},{at(2)},x", result(1, payload="12"), "line 1, is a damaged"),
        (f"{HEADER}a,{at(0)},{at(2)},x", result(1) + "a,b\n", "line 2, is not a result"),
    ],
)
def test_mistakes_are_named(tmp_path, table, line, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, table, line)
