import io
import sys

import tqdm

from train.progress import progress_bar


def test_a_file_gets_a_line_now_and_then(capsys, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(tqdm.std, "time", lambda: clock[0])
    for _ in progress_bar("training", range(1000), shown=True):
        clock[0] += 0.1
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert len(lines) == 6
    assert all(line.startswith("training: ") and line.isprintable() for line in lines)


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    assert list(progress_bar("training", range(3), shown=True)) == [0, 1, 2]
    assert "\rtraining: 100%|" in terminal.getvalue()
