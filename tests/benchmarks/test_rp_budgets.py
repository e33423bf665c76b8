import json
import sys

import pytest

from benchmarks.rp_budgets import main


@pytest.mark.usefixtures("brief_trials")
def test_each_classifier_is_measured_at_each_budget(monkeypatch, capsys):
    options = "--d 8 --raw --effort quick --json"
    monkeypatch.setattr(sys, "argv", ["rp_budgets", *options.split()])
    main()
    results = json.loads(capsys.readouterr().out)
    assert list(results) == ["mlp", "rp-cnn"]
    for result in results.values():
        assert [(p["name"], p["payload_bytes"]) for p in result["profiles"]] == [
            ("d8", 8),
            ("raw", 64),
        ]
        assert all(p["error_percent"] < 10 for p in result["profiles"])
        assert all(cost > 0 for cost in result["costs"].values())
