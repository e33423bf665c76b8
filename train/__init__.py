"""Data sets, models and fitting. docs/reference.md shows these names in use."""

from importlib import import_module
from typing import Any

# Each is imported on first use, since torch takes seconds and the commands' --help needs none.
_HOMES = {
    "load_dataset": "data.loading",
    "from_arrays": "data.datasets",
    "fit": "training",
    "fit_devices": "training",
    "Device": "devices",
    "Recipe": "fitting.recipe",
    "Architecture": "model.architecture",
    "create_fleet": "fleets",
    "add_profile": "fleets",
    "add_devices": "fleets",
    "relearn_fleet": "relearn.relearning",
    "undo_relearning": "relearn.history",
    "save_fleet": "store",
    "load_fleet": "store",
    "retire_profile": "store",
    "FewBytesClassifier": "estimator",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'train' has no attribute {name!r}")
    return getattr(import_module(f"train.{_HOMES[name]}"), name)
