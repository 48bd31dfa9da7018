import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from regal_env import load_graph


@pytest.fixture
def product(run):
    """model.onnx, of one product, in the folder where commands run."""
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 10, opset_import: ["" : 21]>
        model (float[n, 2] x) => (float[] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}>
        { y = MatMul(x, w) }"""
    model = onnx.parser.parse_model(text)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch-size"
    onnx.save(model, "model.onnx")


@pytest.mark.usefixtures("product")
@pytest.mark.parametrize("size", ["--dim batch-size=8", "--shape x=8x2"])
def test_an_onnx_model_is_written_with_the_given_sizes_and_roofline(answer, size):
    roofline = "--flops-per-second 2e6 --bytes-per-second 1e9 --launch-overhead 7"
    facts = answer(f"import model.onnx out.pb.gz {size} {roofline}")
    assert (facts["ops"], facts["persistent_memory"]) == (3, 2 * 3 * 4)
    assert facts["total_cost"] == 7 + (2 * 8 * 2 * 3) / 2
    assert load_graph("out.pb.gz").digest == facts["digest"]


@pytest.mark.usefixtures("product")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_example_inputs_are_read_from_a_file_and_paths_may_start_at_home(answer, monkeypatch, save):
    pytest.importorskip("onnxruntime")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(Path.cwd()))
    save("examples.npz", x=np.ones((5, 2)))
    answer("import ~/model.onnx ~/out.pb --inputs ~/examples.npz")
    assert load_graph("out.pb").ops[-1].output_sizes == (5 * 3 * 4,)


class Unpickled:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.usefixtures("product")
@pytest.mark.parametrize("kind", ["objects", "pickle", "npy", "empty", "cut short"])
def test_example_inputs_must_be_plain_arrays_in_a_npz_file(run, kind):
    with Path("in.npz").open("wb") as file:
        if kind == "objects":
            np.savez(file, x=np.array([Unpickled()]))
        elif kind == "pickle":
            pickle.dump(Unpickled(), file)
        elif kind == "npy":
            np.save(file, np.ones((5, 2)))
        elif kind == "cut short":
            np.savez(file, x=np.ones((5, 2)))
            file.truncate(100)
    status, _, err = run("import model.onnx out.pb --inputs in.npz")
    assert status == 2
    assert "in.npz: not a .npz file of numeric arrays" in err
    assert not Path("unpickled").exists()


def test_node_link_attributes_can_be_named(answer):
    nodes = [{"id": "a", "weight": 4}, {"id": "b", "weight": 5}]
    links = [{"source": "a", "target": "b", "bytes": 6}]
    Path("tasks.json").write_text(json.dumps({"nodes": nodes, "links": links}))
    assert answer("import tasks.json out.pbtxt --cost weight --size bytes")["total_cost"] == 9
    assert load_graph("out.pbtxt").ops[0].output_sizes == (6,)
    assert answer("import tasks.json out.json --cost weight --size none")["tensors"] == 0


@pytest.mark.usefixtures("product")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("model.onnx out.pb", "--dim batch-size=8"),
        ("model.onnx out.pb --dim batch-size", "--dim is written as in batch=8"),
        ("model.onnx out.pb --shape x=8xtwo", "--shape is written as in"),
        ("model.onnx out.pb --timed --launch-overhead 1", "not both"),
        ("model.onnx out.pb --cost weight", "for node-link JSON"),
        ("model.onnx out.txt", "name ends in"),
        ("model.onnx out.pb", "--inputs FILE.npz"),
        ("model.onnx out.pb --inputs absent.npz", "No such file"),
        ("diamond.pbtxt out.pb --inputs in.npz", "for .onnx files"),
        ("absent.onnx out.pb", "No such file"),
        ("diamond.pbtxt out.pb --dim n=1", "for .onnx files"),
        ("diamond.pbtxt diamond.pbtxt", "would replace"),
        ("SAMPLES/graph-v1.json out.pb", "as .json"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(run, line, cause):
    status, out, err = run(f"import {line}")
    assert (status, out) == (2, "")
    assert cause in err
    assert not list(Path().glob("out.*"))


def test_fractional_sizes_are_imported_with_a_scale(run, tmp_path):
    nodes = '[{"id": "a", "cost": 1}, {"id": "b", "cost": 2}]'
    edges = '[{"source": "a", "target": "b", "size": 0.25}]'
    (tmp_path / "tasks.json").write_text(f'{{"nodes": {nodes}, "edges": {edges}}}')
    assert "--size-scale" in run("import tasks.json tasks.pb")[2]
    assert run("import tasks.json tasks.pb --size-scale 1e3")[0] == 0
    assert load_graph(tmp_path / "tasks.pb").ops[0].output_sizes == (250,)
