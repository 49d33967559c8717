"""ONNX files as they are stored, and the message for one that cannot be compiled."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import iree_fusion_ext as fusion
from iree_fusion_ext.frontends.onnx.model import convert
from tests.onnx_models import compiled, normal, parsed
from tests.support import assert_results, cli

W = normal(20, 30)


def save_apart(path):
    model = parsed("(float[3, 20] x) => (float[3, 30] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="model.data")
    return path, path.with_name("model.data")


@pytest.mark.parametrize("as_a_hub", [False, True])
def test_weights_are_found_through_links(as_a_hub, tmp_path):
    model, weights = save_apart(tmp_path / "blobs" / "model.onnx")
    (link := tmp_path / "model.onnx").symlink_to(model.with_name("3f9a") if as_a_hub else model)
    if as_a_hub:
        model.rename(model.with_name("3f9a"))
        (tmp_path / "model.data").symlink_to(weights.rename(weights.with_name("77c1")))
    x = normal(3, 20)
    outcome = fusion.verify(link, [x], [x @ W])
    assert (outcome.ok, outcome.notes) == (True, [])


@pytest.mark.parametrize("flags, dtype", [([], np.float64), (["--iree-input-demote-f64-to-f32"], np.float32)])
def test_large_weights_pass_the_import_or_are_demoted_in_it(flags, dtype, tmp_path):
    model = parsed("(double[200, 100] x) => (double[200, 100] y) { t = Transpose(w) y = Add(x, t) }")
    weights = normal(100, 200).astype(np.float64) * (1 + 2.0**-40)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    program = fusion.load(compiled(model, tmp_path, extra_args=flags))
    assert_results(program(np.zeros((200, 100))), [weights.T.astype(dtype)])


def test_weights_that_are_missing_short_or_elsewhere_are_named(tmp_path):
    model, weights = save_apart(tmp_path / "folder" / "model.onnx")
    moved = weights.rename(tmp_path / "moved")
    assert "model.data, which is missing" in cli("compile", model).stderr
    weights.write_bytes(moved.read_bytes()[:-4])
    assert "too short for the weights 'w'" in cli("compile", model).stderr
    weights.unlink()
    weights.symlink_to(moved)
    assert "which is outside its folder" in cli("compile", model).stderr


def test_weights_beyond_the_limit_of_a_protobuf_are_imported(tmp_path):
    rows, columns = 2**19 + 9, 1024
    np.memmap(tmp_path / "table", np.float32, "w+", shape=(rows, columns))[-1] = 7
    table = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[rows, columns])
    table.data_location = table.EXTERNAL
    table.external_data.add(key="location", value="table")
    model = parsed("(int64[n] ids) => (float[n, 1024] y) { y = Gather(w, ids) }")
    model.graph.initializer.append(table)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    convert(tmp_path / "model.onnx", imported := tmp_path / "model.mlirbc", "the model")
    size = imported.stat().st_size
    imported.unlink()
    assert size > rows * columns * 4


def test_a_weight_with_a_default_and_nodes_out_of_order(tmp_path):
    model = parsed("(float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Neg(s) s = Add(x, w) }")
    onnx.save(model, tmp_path / "model.onnx")
    assert_results(fusion.load(fusion.compile_file(tmp_path / "model.onnx"))(np.ones(3, np.float32)), [[-2, -3, -4]])


def test_one_message_lists_every_operator_that_is_unsupported(tmp_path):
    model = parsed("""(float[4, 4] x, float[3] t) => (float[4, 4] a, float[4, 4] b, float[n] c, float[4, 4] d) {
        ["first one"] a = com.microsoft.Inverse(x)
        ["second"] b = com.microsoft.Inverse(a)
        ["fine"] e = Relu(t)
        ["sorted/é"] c = ai.onnx.ml.Binarizer(e)
        ["odd"] d = com.microsoft.FastGelu<flavour = 2>(x)
    }""")
    onnx.save(model, tmp_path / "model.onnx")
    assert sorted(cli("compile", "model.onnx", cwd=tmp_path).stderr.splitlines()) == [
        "  ai.onnx.ml.Binarizer, in node 'sorted/é': ai.onnx.ml is out of scope",
        "  com.microsoft.FastGelu, in node 'odd': it has the attribute flavour",
        "  com.microsoft.Inverse, in nodes 'first one', 'second': we do not know this operator",
        "iree-fusion: error: model.onnx has operators that cannot be compiled:",
    ]


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "the input 'x': strings are out of scope"),
        ('(float[2] x) => (string[2] y) { ["n"] y = Cast<to = 8>(x) }', "Cast, in node 'n': strings are out of scope"),
        ('(float[2] x, int64[1] a) => (float[1] y) { ["n"] y = ReduceSum(x, a) }', "'n': its axes must be constant"),
        ('(float[2] x, float[3] z) => (float[3] y) { ["n"] y = Add(x, z) }', "'n': two sizes differ"),
        ('(float[2] x, int32[2] z) => (float[2] y) { ["n"] y = Add(x, z) }', "types float32 and int32"),
        ('(float[2] x) => (float[2] y) { ["n"] y = Neg(x, x) }', "'n': it has too many inputs"),
        ('(float[2] x) => (float[2] y) { ["n"] y = Neg(absent) }', "'n': nothing defines its input 'absent'"),
        ('(float[1, 1, 4] x) => (float[1, 1, 4] y) { ["n"] y = Conv<ceil_mode = 1>(x, x) }', "attribute ceil_mode"),
        ('(float[4] x) => (float[4] y) { ["n"] y = DepthToSpace<blocksize = 2>(x) }', "not as ONNX defines them"),
    ],
)
def test_a_refusal_says_why(graph, reason):
    with pytest.raises(fusion.FusionError, match=reason):
        fusion.compile_str(parsed(graph))


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_model_in_memory_keeps_its_metadata(as_bytes):
    model = parsed("(float[3] x) => (float[3] y) { y = Neg(x) }")
    model.producer_name, model.model_version, properties = "maker", 7, {"labels": '"é"\n猫\\', "empty": ""}
    onnx.helper.set_model_props(model, properties)
    program = fusion.load(fusion.compile_str(model.SerializeToString() if as_bytes else model))
    assert_results(program(x=np.float32([1, 2, 3])), [[-1, -2, -3]])
    metadata = program.metadata
    assert (metadata.producer_name, metadata.model_version, metadata.properties) == ("maker", 7, properties)


def test_no_output_replaces_the_weights(tmp_path):
    model, weights = save_apart(tmp_path / "folder" / "model.onnx")
    before = weights.read_bytes()
    for command in (["compile", "-o"], ["opt", "-o"], ["compile", "--report"]):
        assert "is also a file of the model's weights" in cli(command[0], model, command[1], weights).stderr
    with pytest.raises(fusion.FusionError, match="is read by this compilation"):
        fusion.compile_file(model, output_file=weights)
    assert weights.read_bytes() == before


def test_the_standard_domain_may_be_spelled_out():
    """In operator set 11 a softmax spans every axis from the second on."""
    model = parsed("(float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }", opset=11)
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    [result] = fusion.load(fusion.compile_str(model))(np.zeros((2, 3, 4), np.float32))
    np.testing.assert_allclose(result, 1 / 12, rtol=1e-6)
