import dataclasses
import importlib.util
import json
import os
import signal
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format

from benchmarks.synthetic import random_fleet
from export.server import __main__ as server
from export.server import export_server
from export.server.triton import ensemble_name
from fewbytes import engines
from fewbytes.errors import UserError
from fewbytes.sample import picture_type, signal_type
from fewbytes.server_model import GRAPHS, TOLERANCE, logit_error
from server_runtime.backends.onnx import OnnxBackend
from server_runtime.model import Model, load_model
from train.model.architecture import Architecture, ClassifierSpec
from train.store import save_fleet

# One of each kind of classifier, and sizes that are no multiple of anything.
SPECS = [
    ClassifierSpec(classes=10),
    ClassifierSpec(classes=2, width=33, hidden=7, blocks=1),
    Architecture("rp-mlp", n=9).spec(3, signal_type((16,))),
    Architecture("cnn", (5, 7), 11).spec(3, picture_type((9, 14, 3))),
    Architecture("rp-cnn").spec(10, picture_type((28, 28))),
    Architecture("rp-cnn", (6,), 11, n=4).spec(3, picture_type((2, 7, 10))),
    Architecture("rp-cnn", (8, 48), 11, n=1, approach=2).spec(4, signal_type((50, 3))),
]


@pytest.fixture(scope="module")
def fleet():
    return random_fleet(16, [(6, 8), (16, 3), (5, 1)])


@pytest.fixture
def rtx():
    pytest.importorskip("tensorrt_rtx", reason="needs the package tensorrt-rtx")
    if not engines.is_rtx():
        pytest.skip("tensorrt is installed too, and takes precedence")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def command(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["server", *map(str, arguments)])
    server.main()
    return capsys.readouterr()


@pytest.mark.parametrize("precision", GRAPHS)
def test_the_graph_is_valid_opset_20_with_a_dynamic_batch(fleet, tmp_path, precision):
    export_server(fleet, tmp_path / "out")
    model = onnx.load(tmp_path / "out" / GRAPHS[precision])
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 20)]
    for tensor in (*model.graph.input, *model.graph.output):
        assert tensor.type.tensor_type.shape.dim[0].dim_param == "batch"
    kinds = {tensor.data_type for tensor in model.graph.initializer if "." in tensor.name}
    assert kinds == {onnx.TensorProto.FLOAT16 if precision == "fp16" else onnx.TensorProto.FLOAT}


def test_the_command_gives_the_same_bytes_in_another_process(fleet, tmp_path):
    save_fleet(fleet, tmp_path / "fleet")
    export_server(fleet, tmp_path / "here", triton=True)
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "export.server",
            "--fleet",
            tmp_path / "fleet",
            "--triton",
            "--json",
        ],
        env=os.environ | {"OMP_NUM_THREADS": "2"},
        capture_output=True,
        text=True,
        check=True,
    )
    out = tmp_path / "fleet" / "server"
    assert json.loads(done.stdout)["out"] == str(out)
    assert done.stderr == f"Next: python -m server_runtime --model {out}\n"
    here, there = contents(tmp_path / "here"), contents(out)
    for listing in ("server.json", "SHA256SUMS"):  # a loaded fleet has its profiles sorted
        del here[listing], there[listing]
    assert here == there


def test_a_new_profile_changes_no_older_model_file(fleet, tmp_path):
    out = tmp_path / "out"
    export_server(dataclasses.replace(fleet, profiles=fleet.profiles[1:]), out, triton=True)
    before = contents(out)
    export_server(fleet, out)
    after = contents(out)
    assert {name for name in before if before[name] != after[name]} == {"server.json", "SHA256SUMS"}
    assert "profiles/d6.npz" in after.keys() - before.keys()
    export_server(fleet, out)
    assert contents(out) == after


def test_a_retired_profile_leaves_the_export(fleet, tmp_path):
    export_server(fleet, tmp_path / "out", triton=True)
    export_server(dataclasses.replace(fleet, profiles=fleet.profiles[1:]), tmp_path / "out")
    assert not list((tmp_path / "out").rglob("d6*"))


def test_a_killed_export_leaves_the_earlier_one_whole(fleet, tmp_path):
    out = tmp_path / "out"
    export_server(fleet, out)
    before = contents(out)
    save_fleet(random_fleet(16, [(6, 8), (4, 8)], seed=1), tmp_path / "fleet")
    killed_while_writing = (
        "import os, numpy; from export.server.__main__ import main; "
        "numpy.savez = lambda *_, **__: os.kill(os.getpid(), 9); main()"
    )
    arguments = ["--fleet", tmp_path / "fleet", "--out", out]
    done = subprocess.run([sys.executable, "-c", killed_while_writing, *arguments])
    assert done.returncode == -signal.SIGKILL
    assert contents(out) == before


def test_a_folder_of_other_files_is_left_alone(fleet, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="other files"):
        export_server(fleet, tmp_path)
    assert contents(tmp_path) == {"notes.txt": b"mine"}


@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_each_classifier_gives_pytorchs_logits_on_onnxruntime(tmp_path, spec):
    fleet = random_fleet(16, [(6, 8)], spec)
    rng = np.random.default_rng(0)
    for name, value in fleet.classifier_weights.items():  # or batch norm would do nothing
        if value.ndim == 1:
            fleet.classifier_weights[name] = value + rng.uniform(-0.5, 0.5, len(value)).astype("f4")
    stored = export_server(fleet, tmp_path / "out")
    for precision, graph in stored.graphs.items():
        backend = OnnxBackend(graph, stored.width, spec.classes)
        assert Model(stored, backend).passes_selftest(TOLERANCE[precision])


def test_an_export_names_the_tags_that_it_ends(fleet, tmp_path, capsys):
    kept, *ended = fleet.profiles
    for _ in range(2):
        export_server(fleet, tmp_path / "out")
    assert not capsys.readouterr().err
    export_server(dataclasses.replace(fleet, profiles=(kept,)), tmp_path / "out")
    said = capsys.readouterr().err
    assert all(f"{each.encoder.tag:06x} ({each.encoder.name})" in said for each in ended)
    assert "refused" in said and f"{kept.encoder.tag:06x}" not in said
    (tmp_path / "out" / "server.json").write_text("[")
    assert export_server(fleet, tmp_path / "out").profiles


def test_large_samples_go_in_smaller_batches(tmp_path):
    spec = Architecture("rp-cnn", (2,) * 6).spec(2, picture_type((256, 256, 3)))
    export_server(random_fleet(16, [(2, 8)], spec), tmp_path / "out")
    assert load_model(tmp_path / "out", "onnxruntime").max_batch == 1
    assert engines.buckets(spec.width) == (1, 4)


@pytest.mark.parametrize(("spec", "precision"), [*zip(SPECS, cycle(GRAPHS))], ids=str)
def test_tensorrt_builds_each_classifier_with_no_warning(rtx, tmp_path, capsys, spec, precision):
    model = export_server(random_fleet(16, [(6, 8)], spec), tmp_path / "out")
    assert len(engines.build_engine(model.graphs[precision])) > 1000
    assert (engines.logger().complaints, capsys.readouterr().err) == ([], "")


def test_a_parser_warning_and_a_parser_error_reach_the_user(rtx, fleet, tmp_path, capsys):
    model = onnx.load_from_string(export_server(fleet, tmp_path / "out").graphs["fp32"])
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.INT64
    (label,) = (node for node in model.graph.node if node.name == "label")
    label.attribute[0].i = onnx.TensorProto.INT64
    engines.build_engine(model.SerializeToString())
    assert "parser warns" in capsys.readouterr().err
    label.op_type = "Unheard"
    with pytest.raises(UserError, match="could not parse"):
        engines.build_engine(model.SerializeToString())


def test_an_engine_is_built_once_for_each_classifier(rtx, fleet, tmp_path, monkeypatch, capsys):
    def export(fleet, *options):
        save_fleet(fleet, tmp_path / "fleet", overwrite=True)
        places = "--fleet", tmp_path / "fleet", "--out", tmp_path / "out"
        out, err = command(monkeypatch, capsys, *places, "--json", "--engine", *options)
        return Path(json.loads(out)["engine"]), "Building" in err

    engine, was_built = export(dataclasses.replace(fleet, profiles=fleet.profiles[:1]))
    assert was_built
    assert export(fleet) == (engine, False)
    engine.write_bytes(engine.read_bytes()[:-1])
    assert export(fleet) == (engine, True)
    others = export(fleet, "fp16"), export(random_fleet(16, [(6, 8)], seed=1))
    assert all(path != engine and was_built for path, was_built in others)
    assert load_model(tmp_path / "out", "onnxruntime").profiles


def test_an_engine_with_no_tensorrt_is_refused_before_any_work(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    with pytest.raises(UserError, match="pip install"):
        command(monkeypatch, capsys, "--engine")
    assert not contents(tmp_path)


@pytest.fixture(scope="module")
def triton_schema():
    """Triton's own ModelConfig. Importing it by name would need gRPC."""
    package = pytest.importorskip("tritonclient", reason="needs the package tritonclient")
    path = Path(package.__file__).parent / "grpc" / "model_config_pb2.py"
    spec = importlib.util.spec_from_file_location("model_config_pb2", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_triton_repository_fits_the_schema_and_gives_the_fleets_answers(
    digits_fleet, tmp_path, triton_schema
):
    fleet = digits_fleet
    model = export_server(fleet, tmp_path / "out", triton=True)
    repository = tmp_path / "out" / "triton"
    configs = {
        path.parent.name: text_format.Parse(path.read_text(), triton_schema.ModelConfig())
        for path in repository.glob("*/config.pbtxt")
    }
    assert len(configs) == 1 + 2 * len(model.profiles)
    assert all(config.name == name for name, config in configs.items())
    dtypes = {"TYPE_FP32": np.float32, "TYPE_INT32": np.int32, "TYPE_UINT8": np.uint8}
    dtypes["TYPE_STRING"] = object

    def infer(config, inputs):
        """Follows the configs as Triton would, holding each tensor to its declaration."""
        tensors = dict(inputs)
        for step in config.ensemble_scheduling.step:
            given = {name: tensors[source] for name, source in step.input_map.items()}
            got = infer(configs[step.model_name], given)
            tensors |= {target: got[name] for name, target in step.output_map.items()}
        if config.backend:
            session = onnxruntime.InferenceSession(repository / config.name / "1" / "model.onnx")
            for output in config.output:
                (value,) = session.run([output.name], inputs)
                shape = output.reshape.shape if output.HasField("reshape") else output.dims
                assert value.shape[1:] == tuple(shape)
                tensors[output.name] = value.reshape(-1, *output.dims)
        for declared in (*config.input, *config.output):
            value = tensors[declared.name]
            assert value.shape[1:] == tuple(declared.dims)
            assert value.dtype == dtypes[triton_schema.DataType.Name(declared.data_type)]
        return tensors

    for profile in model.profiles:
        outputs = infer(configs[ensemble_name(profile)], {"payload": profile.selftest_payloads})
        assert logit_error(outputs["logits"], profile.selftest_logits) <= TOLERANCE["fp32"]
        assert outputs["label"][:, 0].tolist() == profile.selftest_logits.argmax(axis=1).tolist()
        x = np.concatenate([fleet.test.x[:40], 16 - fleet.test.x[:10]])
        payloads = fleet.profile(profile.name).encoder.payloads(x)
        names = infer(configs[ensemble_name(profile)], {"payload": payloads})["name"][:, 0].tolist()
        assert names == fleet.predict(x, profile.name).tolist() and "?" in names
