"""Who may import what: the table in docs/architecture.md."""

import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "fewbytes": set(),
    "train": {"fewbytes"},
    "export": {"fewbytes", "train"},
    "edge_runtime": {"fewbytes"},
    "server_runtime": {"fewbytes"},
    "harness": {"fewbytes", "train", "export", "edge_runtime", "server_runtime"},
}
COMMANDS = [
    "train",
    "train.add_device",
    "train.profiles",
    "train.relearn",
    "train.split",
    "export.device",
    "export.server",
    "edge_runtime",
    "edge_runtime.flash",
    "edge_runtime.gateway",
    "server_runtime",
    "server_runtime.benchmark",
    "server_runtime.tokens",
    "harness",
]


def imported_by(package, without=""):
    """Top-level names, also of the imports inside functions."""
    names = set()
    for path in set((ROOT / package).rglob("*.py")) - {ROOT / without}:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module.partition(".")[0])
    assert names
    return names - sys.stdlib_module_names - {package}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_packages_import_only_those_below_them(package):
    assert imported_by(package) & {*MAY_IMPORT, "benchmarks", "tests"} <= MAY_IMPORT[package]


@cache
def module_graph():
    """Each module's imports among our own, also those inside functions."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in MAY_IMPORT
        for path in (ROOT / package).rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module] |= {name if name in paths else node.module for name in names}
    return {module: imported & paths.keys() for module, imported in graph.items()}


def test_there_are_no_import_circles():
    assert list(TopologicalSorter(module_graph()).static_order())


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("data", ("fitting",)), ("model", ("data", "fitting", "fleet")), ("fitting", ())],
)
def test_training_folders_import_only_those_below_them(folder, forbidden):
    leaves = ("split", "relearn", "baselines", "training")
    above = tuple(f"train.{name}" for name in (*forbidden, *leaves))
    own = {m: found for m, found in module_graph().items() if m.startswith(f"train.{folder}")}
    assert own
    assert not {name for found in own.values() for name in found if name.startswith(above)}


def test_the_shared_package_needs_only_numpy_and_pillow():
    assert imported_by("fewbytes") == {"numpy", "PIL"}


def test_reading_a_table_loads_no_library_of_another_format(tmp_path):
    (path := tmp_path / "a.csv").write_text("1,2,3\n")
    code = (
        "import sys; from edge_runtime.inputs import Reader, Preparation; "
        "assert list(Reader(Preparation.of_bytes((3,))).file(sys.argv[1])); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code, path], cwd=ROOT, text=True)
    assert not {"PIL", "scipy", "soundfile", "cbor2", "pyarrow", "python_calamine"} & {
        *loaded.split()
    }


@pytest.mark.parametrize("package", ["edge_runtime", "server_runtime"])
def test_runtimes_need_no_training_libraries(package):
    rival = "server_runtime/benchmark/pytorch.py"  # only the benchmark tries it, on a GPU
    assert not imported_by(package, without=rival) & {"torch", "sklearn", "scipy"}
    users = {
        module for module, found in module_graph().items() if rival[:-3].replace("/", ".") in found
    }
    assert users <= {"server_runtime.benchmark.sweep"}


def test_fitting_and_loading_a_classifier_leave_torchs_compiler_unloaded():
    """It takes two seconds. torch.optim's classes import it, and so do meta tensors' operators."""
    code = (
        "import sys, numpy; from train import Architecture, Recipe, fit, from_arrays; "
        "data = from_arrays(numpy.eye(16).reshape(16, 4, 4), numpy.arange(16) % 2); "
        "small = Architecture('rp-cnn', (8,), 8); "
        "fit(data, 2, architecture=small, recipe=Recipe(), epochs=1, effort='quick').classifier; "
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "torch" in loaded and "torch._dynamo" not in loaded


@pytest.mark.parametrize("module", COMMANDS)
def test_help_has_an_example_and_loads_nothing_heavy(module):
    command = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"python -m {module}" in done.stdout.partition("examples:")[2]
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"torch", "sklearn", "onnxruntime", "httptools"}
