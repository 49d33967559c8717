"""A run of repeated layers is rewritten once, and each layer still computes with its own weights and inputs."""

from collections import Counter
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from iree_fusion_ext.analysis import layers
from iree_fusion_ext.compiler import layers as folding
from iree_fusion_ext.compiler.fallback import compile_model
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.compiler.versions import TRANSFORMS
from iree_fusion_ext.ir import constants, withheld
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import mlir
from iree_fusion_ext.kernel import dots
from runtime_tests.zoo import cache
from runtime_tests.zoo.architectures import ARCHITECTURES
from runtime_tests.zoo.trial import Outcome, trial
from tests.onnx_models import MICROSOFT, assert_as_onnx_runtime, normal
from tests.programs import Program
from tests.support import Compiled

LAYERS = 7


@pytest.fixture
def folded(monkeypatch):
    """The number of layers in each run. Layers of any size are folded, and weights of any size are withheld."""
    counts, fold = [], folding._fold
    monkeypatch.setattr(folding, "_fold", lambda run: counts.append(len(run)) or fold(run))
    monkeypatch.setattr(layers, "_MIN_WEIGHT_BYTES", 0)
    monkeypatch.setattr(withheld, "MIN_BYTES", 256)
    return counts


class Stack(Program):
    """Gated residual layers. Two products share their data, so their weights are joined as well as packed."""

    def __init__(self, width=24, hidden=40, dynamic=(), dtype=np.float32):
        super().__init__()
        self.random, self.width, self.hidden, self.dtype = np.random.default_rng(0), width, hidden, dtype
        self.x = self.input(array=self.normal(5, width, scale=1), dynamic=dynamic)

    def normal(self, *shape, scale=None):
        return (self.random.standard_normal(shape) * (scale or shape[0] ** -0.5)).astype(self.dtype)

    def own(self, *shape):
        return self.weight(array=self.normal(*shape))

    def layer(self, x, weight=None, inside=lambda hidden: hidden):
        weight = weight or self.own
        gate = self.map("math.tanh", self.matmul(x, self.transpose(weight(self.hidden, self.width), 1, 0)))
        up = self.map("arith.addf", self.matmul(x, weight(self.width, self.hidden)), weight(self.hidden))
        hidden = inside(self.map("arith.mulf", gate, self.map("math.tanh", up)))
        return self.map("arith.addf", self.matmul(hidden, weight(self.hidden, self.width)), x)

    def stacked(self, x, count=LAYERS, **keywords):
        for _ in range(count):
            x = self.layer(x, **keywords)
        return x

    def check(self, backend=None, tolerance=2e-5, **options):
        if backend is not None:
            return backend.check(self.text, self.inputs, self.expected, tolerance=tolerance, **options)
        return Compiled(self.text, **options).check(self.inputs, self.expected, tolerance=tolerance)


def plain(**keywords):
    p = Stack(**keywords)
    return p.returning(p.stacked(p.x))


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_each_layer_has_its_own_weights(backend, dynamic, folded):
    plain(dynamic=dynamic).check(backend)
    assert folded == [LAYERS - 1]


def test_weights_that_are_rounded_for_each_layer(folded):
    plain().check(tolerance=0.05, precision="bf16")
    plain(dtype=ml_dtypes.bfloat16).check(tolerance=0.1)
    assert len(folded) == 2


def test_layers_that_share_weights_store_them_once(folded):
    p, shared = Stack(), {}

    def weight(*shape):
        return shared[shape] if shape in shared else shared.setdefault(shape, p.own(*shape))

    tied = p.returning(p.stacked(p.x, weight=weight)).check()
    assert folded and len(tied.module) < len(plain().check().module) - 4 * 24 * 40 * LAYERS


def test_each_layer_has_its_own_parameters(folded, tmp_path):
    p = Stack()
    p.returning(p.stacked(p.x, weight=lambda *shape: p.parameter(f"w{len(p.parameters)}", p.normal(*shape))))
    save_file(p.parameters, archive := tmp_path / "weights.safetensors")
    Compiled(p.text).check(p.inputs, p.expected, tolerance=2e-5, parameters=[f"model={archive}"])
    assert folded


def test_each_layer_has_its_own_inputs_and_results(backend, folded):
    """As with a cache of keys, which grows. One of the residual tensors is a result too."""
    p, caches = Stack(), []

    def cached(hidden):
        caches.append(p.concat(0, p.input(array=p.normal(3, p.hidden)), hidden))
        return p.map("arith.addf", hidden, p.reduce("arith.addf", caches[-1], "ij->j"))

    middle = p.stacked(p.x, 4, inside=cached)
    p.returning(p.stacked(middle, 3, inside=cached), middle, *caches).check(backend)
    assert folded == [LAYERS - 1]


def test_a_second_run_reads_the_result_of_the_first(folded):
    p = Stack()
    encoded = p.stacked(p.x, 5)
    memory = p.matmul(encoded, p.own(p.width, p.hidden))
    p.returning(p.stacked(encoded, 6, inside=lambda hidden: p.map("arith.mulf", hidden, memory))).check()
    assert len(folded) == 2


def _scaled(p, hidden, number):
    return p.map("arith.mulf", hidden, p.splat(1.5 if number == 4 else 0.5))


def _swapped(p, hidden, number):
    other = p.map("math.exp", hidden)
    return p.map("arith.subf", *((other, hidden) if number == 4 else (hidden, other)))


def _other_function(p, hidden, number):
    return p.map("math.absf" if number == 4 else "arith.negf", hidden)


def _other_axes(p, hidden, number):
    square = p.own(p.hidden, p.hidden)
    return p.contract("ik,jk->ij" if number == 4 else "ik,kj->ij", hidden, square)


def _uniform_weights(p, hidden, number):
    return p.map("arith.mulf", hidden, p.splat(2.0, p.hidden) if number == 4 else p.own(p.hidden))


def _one_weight_twice(p, hidden, number):
    first = p.own(p.hidden)
    return p.map("arith.addf", p.map("arith.mulf", hidden, first), first if number == 4 else p.own(p.hidden))


@pytest.mark.parametrize("odd", [_scaled, _swapped, _other_function, _other_axes, _uniform_weights, _one_weight_twice])
def test_a_layer_that_differs_in_one_detail_ends_the_run(odd, folded):
    p, numbers = Stack(), iter(range(10))
    p.returning(p.stacked(p.x, 10, inside=lambda hidden: odd(p, hidden, next(numbers)))).check()
    assert folded and max(folded) <= 5


def test_layers_that_read_the_one_before_the_last_are_left_alone(folded):
    p = Stack()
    results = [p.x, p.layer(p.x)]
    for _ in range(LAYERS):
        results.append(p.map("arith.subf", p.layer(results[-1]), results[-2]))
    p.returning(results[-1]).check()
    assert all(count < LAYERS // 2 + 1 for count in folded)


def kernels_of(compiled):
    kernels = (decision for decision in compiled.report.applied if decision.rule == "form-kernels")
    return Counter((kernel.computes, *(place.partition(":")[2] for _, place in kernel.ops)) for kernel in kernels)


def test_the_report_has_each_layers_kernels_at_its_own_places():
    """At the size from which layers are folded by default. A user's script sees them all."""
    p, plans = plain(width=256, hidden=512), Counter()
    once, apart = (
        p.check(script=script, on_plan=lambda number, plan, script=script: plans.update([script]))
        for script in (None, TRANSFORMS / "cpu.mlir")
    )
    assert kernels_of(once) == kernels_of(apart)
    assert [decision.number for decision in once.report.applied] == list(range(1, len(once.report.applied) + 1))
    assert 3 * plans[None] <= plans[TRANSFORMS / "cpu.mlir"]


def test_rewriting_can_stop_anywhere(folded):
    p = plain()

    def rewrites(**options):
        return [(decision.code, decision.location.partition(":")[2]) for decision in p.check(**options).report.applied]

    applied = rewrites()
    for limit in range(1, len(applied), 9):
        done = rewrites(max_rewrites=limit)
        assert limit - LAYERS < len(done) <= limit and done == applied[: len(done)]


def test_a_rewrite_can_be_left_out_by_its_place_in_any_layer(folded, tmp_path):
    (model := tmp_path / "model.mlir").write_text(plain().text)

    def places(*skipped):
        report = compile_model(Source(model), tmp_path / "model.vmfb", Options(skipped=skipped, fallback=False))
        return [decision.location for decision in report.applied if decision.rule == "form-kernels"]

    everywhere = places()
    place = sorted(everywhere, key=lambda place: int(place.split(":")[-2]))[len(everywhere) // 2]
    assert place not in places(("form-kernels", place))


@pytest.mark.parametrize("bits, accuracy_level", [(4, 0), (4, 4), (8, 4)])
def test_each_layer_has_its_own_quantized_weights(bits, accuracy_level, folded, tmp_path):
    random, nodes, weights, size = np.random.default_rng(1), [], [], 64
    for layer in range(LAYERS):
        weights += [
            numpy_helper.from_array(random.integers(0, 256, (size, 2, 4 * bits), np.uint8), f"w{layer}"),
            numpy_helper.from_array(np.float32(random.uniform(0.1, 0.3, (size, 2)) / 2**bits), f"scales{layer}"),
        ]
        sizes = {"K": size, "N": size, "bits": bits, "block_size": 32, "accuracy_level": accuracy_level}
        operands = [f"t{layer}", f"w{layer}", f"scales{layer}"]
        nodes += [
            helper.make_node("Tanh", [f"x{layer}"], [f"t{layer}"]),
            helper.make_node("MatMulNBits", operands, [f"p{layer}"], domain=MICROSOFT, **sizes),
            helper.make_node("Add", [f"p{layer}", f"x{layer}"], [f"x{layer + 1}"]),
        ]
    first, last = (helper.make_tensor_value_info(f"x{layer}", 1, ["rows", size]) for layer in (0, LAYERS))
    imports = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "main", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    assert_as_onnx_runtime(model, [{"x0": normal(3, size)}], tmp_path, tolerance=0.01 if accuracy_level else 1e-5)
    assert folded


@pytest.mark.parametrize("name, depth, runs", [("llama", "num_hidden_layers", 1), ("t5", "num_layers", 2)])
def test_a_deep_model_of_the_zoo(name, depth, runs, folded, tmp_path, monkeypatch):
    pytest.importorskip("diffusers", reason="the extra `zoo` is not installed")
    shallow = ARCHITECTURES[name]
    monkeypatch.setitem(ARCHITECTURES, name, replace(shallow, options=shallow.options | {depth: 6}))
    monkeypatch.setattr(cache, "ROOT", tmp_path)
    report = trial(cache.filled(f"{name}.torchscript"))
    assert report.outcome is Outcome.PASSES, report.error
    assert len(folded) == runs


def test_a_test_of_weights_must_hold_in_every_layer():
    """An instruction that saturates is chosen by such a test."""
    weights = [np.full(4, peak, np.int8) for peak in (1, 1, 127)]
    with modules.new_context(), mlir.Location.unknown(), withheld.withholding():
        with mlir.InsertionPoint((module := mlir.Module.create()).body):
            kind = mlir.Type.parse("tensor<4xi8>")
            safe, unsafe = (withheld.stand_in([each.copy for each in weights[:count]], kind) for count in (2, 3))
        assert constants.holds_for(safe, dots.has_small_pairs) and not constants.holds_for(unsafe, dots.has_small_pairs)
        assert constants.array_of(safe) is None and module.operation.verify()


def test_small_layers_are_not_folded(monkeypatch):
    monkeypatch.setattr(folding, "_fold", lambda run: pytest.fail("kernels would have reached across these"))
    plain().check()


def test_convolutions_are_not_folded(folded):
    p, random = Program(), np.random.default_rng(0)
    x = p.input(1, 6, 5, 7)
    for _ in range(LAYERS):
        weights = p.weight(array=np.float32(random.standard_normal((6, 6, 3, 3)) / 8))
        padded = p.pad(p.map("math.tanh", x), (0, 0, 1, 1), (0, 0, 1, 1))
        x = p.map("arith.addf", p.conv("conv_2d_nchw_fchw", padded, weights), x)
    Compiled(p.returning(x).text).check(p.inputs, p.expected, tolerance=2e-5)
    assert not folded
