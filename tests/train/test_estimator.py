import numpy as np
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from train import FewBytesClassifier, load_fleet, save_fleet
from train.fitting import recipe, schedule, validation


def test_scikit_learns_checks_pass(monkeypatch):
    """They fit a hundred times. Each fit is brief, but keeps its search."""
    monkeypatch.setitem(recipe.EFFORTS, "quick", 0.06)
    monkeypatch.setitem(validation._TRIAL_STEPS, "quick", 2)
    monkeypatch.setitem(validation._TRIAL_SHARE, "quick", 0)
    monkeypatch.setattr(schedule, "_LEAST_STEPS", 2)
    results = check_estimator(FewBytesClassifier(2, effort="quick"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_it_stands_where_pca_stood(tmp_path):
    x, y = load_digits(return_X_y=True)
    step = FewBytesClassifier(payload_bytes=6, bits=4, effort="quick")
    pipeline = make_pipeline(StandardScaler(), step, KNeighborsClassifier()).fit(x[::2], y[::2])
    assert pipeline.score(x[1::2], y[1::2]) > 0.93
    assert len(pipeline[:2].get_feature_names_out()) == 12

    save_fleet(step.fleet_, tmp_path / "fleet")
    scaled = pipeline[0].transform(x)
    served = load_fleet(tmp_path / "fleet").predict(scaled, nearest=True)
    np.testing.assert_array_equal(served.astype(int), step.predict(scaled))
