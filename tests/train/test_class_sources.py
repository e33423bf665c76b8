"""Classes and groups, from wherever people put them."""

import numpy as np
import pytest
import soundfile

from fewbytes.errors import UserError
from fewbytes.files.samples import libraries
from tests.data_files import (
    edge_reader,
    names_of,
    text_of,
    wav,
    written,
)
from tests.train.made_logs import SOUND, X, advised
from train.data.loading import load_dataset


def clips(folder, name):
    for at, x in enumerate(SOUND):
        fields = {
            "label": ("go", "stop")[at // 4],
            "who": ("al", "bo", "cy", "di")[at % 4],
            "at": at,
        }
        path = written(folder / name.format(**fields, fold=at % 2), b"")
        soundfile.write(path, x, 8000)
    return folder


def assert_reads_clips(data):
    read = {
        x.tobytes(): data.classes[y]
        for p in (data.train, data.test)
        for x, y in zip(p.x, p.y, strict=True)
    }
    assert read == {x.tobytes(): ("go", "stop")[at // 4] for at, x in enumerate(SOUND)}
    return data


@pytest.mark.parametrize(
    "name",
    [
        "{label}_{at}.wav",
        "{label}/{at}.flac",
        "fold{fold}/{label}/{at}.aiff",
        "subject{fold}/{label}/{at}.wav",
    ],
)
def test_classes_in_names_and_folders(tmp_path, name):
    data = assert_reads_clips(load_dataset(clips(tmp_path, name)))
    assert libraries(edge_reader(data).preparation) == ["soundfile"]


def test_following_the_advice_on_names_holds_out_a_speaker(tmp_path):
    options = advised(clips(tmp_path, "{label}_{who}_{at}.wav"))
    data = assert_reads_clips(load_dataset(tmp_path, **options))
    assert "1 of the 4 groups, held out whole" in data.summary()
    with pytest.raises(UserError, match="does not fit --names"):
        load_dataset(tmp_path, names="{label}-{group}")


@pytest.mark.parametrize(
    "name", ["audio/clip{at}.wav", "audio/fold{fold}/clip{at}.wav", "clip{at}.wav"]
)
def test_classes_in_a_table_of_file_names(tmp_path, name):
    rows = ([f"clip{at}.wav", at % 4, at // 4, ("go", "stop")[at // 4]] for at in range(8))
    written(
        tmp_path / "meta/clips.csv",
        "Clips,,,\n" + text_of([["file", "speaker", "target", "category"], *rows]),
    )
    data = assert_reads_clips(load_dataset(clips(tmp_path, name)))
    assert "1 of the 4 groups" in data.summary()
    assert load_dataset(tmp_path, label="target").classes == ("0", "1")


def test_a_list_of_the_test_part(tmp_path):
    written(tmp_path / "testing_list.txt", "go/di.wav\nstop/di.wav\n")
    written(tmp_path / "_noise_/hum.wav", wav(SOUND[0] // 2))
    data = load_dataset(clips(tmp_path, "{label}/{who}.wav"))
    np.testing.assert_array_equal(data.test.x, SOUND[[3, 7]])
    assert "no sample of '_noise_'" in data.summary()


def test_labels_and_groups_in_files_of_their_own(tmp_path):
    for part, x in (("train", X[0]), ("test", X[1])):
        written(tmp_path / part / f"X_{part}.txt", text_of(x, "  "))
        written(tmp_path / part / f"y_{part}.txt", "1\n2\n" * 20)
        written(tmp_path / part / f"subject_{part}.txt", "3\n" * 20 + f"{len(part)}\n" * 20)
        for axis in "xyz":
            written(tmp_path / part / f"signals/acc_{axis}_{part}.txt", text_of(x, " "))
    written(tmp_path / "activity_labels.txt", "1 WALK\n2 SIT\n")
    for paths in ([tmp_path], [tmp_path / "train/X_train.txt", tmp_path / "test/X_test.txt"]):
        data = load_dataset(*paths)
        np.testing.assert_array_equal([data.train.x, data.test.x], np.float32(X[:2]))
        assert (
            names_of(data, data.test) == ["1", "2"] * 20 and "share 1 groups (3)" in data.summary()
        )


def test_a_list_of_the_classes_names_is_no_file_of_labels(tmp_path):
    written(tmp_path / "labels.txt", "a\nb\n")
    path = written(tmp_path / "data.csv", text_of([*x, at % 2] for at, x in enumerate(X[0])))
    assert load_dataset(path).classes == ("0", "1")


def test_groups_in_arrays(tmp_path):
    x, y, who = X[0], np.arange(40) % 2, np.arange(40) // 10
    np.savez(path := tmp_path / "a.npz", x=x, y=y, groups=who)
    assert "1 of the 4 groups" in load_dataset(path).summary()
    np.savez(path, x_train=x, y_train=y, groups_train=who, x_test=X[1], y_test=y)
    np.testing.assert_array_equal(load_dataset(path).train.groups, who)
