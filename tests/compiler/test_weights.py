"""Weights reach the rules and the module whole, however the model stores them."""

import ml_dtypes
import numpy as np
import pytest

import iree_fusion_ext as fusion
from iree_fusion_ext.compiler import bare, code_generation, weights
from iree_fusion_ext.ir import module as modules
from tests.programs import Program
from tests.support import Compiled, assert_results, cli, small


class Stored(Program):
    def __init__(self):
        super().__init__()
        self.blobs = []

    def blob(self, array):
        self.blobs.append(f'w{len(self.blobs)}: "0x40000000{array.tobytes().hex()}"')
        return f"dense_resource<w{len(self.blobs) - 1}>"

    def resource(self, array):
        return self._define(f"arith.constant {self.blob(array)} : {{type}}", array)

    def in_a_global(self, array):
        name = f"@g{len(self.globals)}"
        loaded = self._define(f"util.global.load {name} : {{type}}", array)
        self.globals.append(f"util.global private {name} = {self.blob(array)} : {loaded.type}")
        return loaded

    @property
    def text(self):
        return f"{super().text}\n{{-# dialect_resources: {{builtin: {{{', '.join(self.blobs)}}}}} #-}}"


def product(store, columns, dtype=np.float32):
    p = Stored()
    weight = p.transpose(store(p, small(columns, 6, dtype=dtype)), 1, 0)
    return p.returning(p.map("arith.addf", p.matmul(p.input(3, 6, dtype=dtype), weight), store(p, small(dtype=dtype))))


@pytest.mark.parametrize("store", [Stored.resource, Stored.in_a_global])
@pytest.mark.parametrize("columns, dtype", [(5, np.float32), (6000, np.float32), (6000, ml_dtypes.bfloat16)])
def test_they_are_packed_by_us_and_not_by_a_kernel(store, columns, dtype):
    p = product(store, columns, dtype)
    Compiled(p.text).check(p.inputs, p.expected)
    rewritten = Compiled(p.text, flags=["--compile-to=preprocessing"]).module
    assert rewritten.count(b"flow.dispatch @") == 1 and b"dense_resource" not in rewritten


def test_verify_takes_a_small_model_whose_resources_are_aligned_to_cache_lines(tmp_path):
    (model := tmp_path / "model.mlir").write_text(product(Stored.resource, 5).text)
    assert cli("verify", model).returncode == 0


def test_a_global_that_an_archive_is_to_name_stays(tmp_path):
    p = product(Stored.in_a_global, 600)
    flags = [f"--iree-parameter-export=model={tmp_path / 'weights.irpa'}", "--compile-to=preprocessing"]
    assert b"util.global private @g0" in Compiled(p.text, flags=flags).module


def test_a_global_that_changes_is_read_on_each_call():
    p = Stored()
    x, start = p.input(4, 4), small(4, 4)
    p.store("state", total := p.map("arith.addf", p.load("state", start, start), x))
    program = Compiled(p.returning(total).text).load()
    assert_results([program(x.array)[0] for _ in range(2)], [start + x.array, start + 2 * x.array])


def test_a_resource_without_its_bytes_is_an_error_of_irees():
    text = product(Stored.resource, 6000).text.partition("{-#")[0]
    with pytest.raises(fusion.FusionError):
        Compiled(text)


def in_torch(constant, weight):
    kind = f"!torch.vtensor<[{weight.shape[0]},{weight.shape[1]}],f32>"
    value = f"dense_resource<w> : tensor<{weight.shape[0]}x{weight.shape[1]}xf32>"
    x, y = "!torch.vtensor<[3,6],f32>", f"!torch.vtensor<[3,{weight.shape[1]}],f32>"
    onnx = "torch.onnx_meta.ir_version = 9 : si64, torch.onnx_meta.opset_version = 17 : si64"
    attributes, made = {
        "onnx": (onnx, f'torch.operator "onnx.Constant"() {{torch.onnx.value = {value}}} : () -> {kind}'),
        "literal": ("", f"torch.vtensor.literal({value}) : {kind}"),
    }[constant]
    return f"""
    func.func @main(%x: {x}) -> {y} attributes {{{attributes}}} {{
      %w = {made}
      %y = torch.aten.mm %x, %w : {x}, {kind} -> {y}
      return %y : {y}
    }}
    {{-# dialect_resources: {{builtin: {{w: "0x40000000{weight.tobytes().hex()}"}}}} #-}}
    """


@pytest.mark.parametrize("constant", ["onnx", "literal", "arith"])
def test_those_of_large_bytecode_skip_irees_import(constant, tmp_path, monkeypatch):
    p, weight, sizes, run = Stored(), small(6, 6000), [], code_generation.iree_compile
    p.returning(p.matmul(p.input(3, 6), p.resource(weight)))
    text = p.text if constant == "arith" else in_torch(constant, weight)
    modules.write(modules.parse(text, modules.new_context()), model := tmp_path / "model.mlirbc", bytecode=True)
    monkeypatch.setattr(bare, "_MIN_FILE_BYTES", 0)
    monkeypatch.setattr(
        "iree_fusion_ext.compiler.pipeline.iree_compile",
        lambda source, *rest: sizes.append(source.path.stat().st_size) or run(source, *rest),
    )
    assert_results(fusion.load(fusion.compile_file(model, fallback=False, cache=False))(*p.inputs), p.expected)
    assert sizes[0] < weight.nbytes // 10


def test_the_worker_maps_equal_weights_once_and_tells_near_ones_apart(monkeypatch):
    monkeypatch.setattr(code_generation, "_MANY_BYTES", 1)
    monkeypatch.setattr(weights, "_SAMPLES", 1)
    p, weight = Stored(), small(64, 1024)
    near = weight.copy()
    near[31, 500] += 1
    p.returning(*(p.matmul(p.input(3, 64), p.resource(each)) for each in (weight, near, weight)))
    assert 2 * weight.nbytes < len(Compiled(p.text).check(p.inputs, p.expected).module) < 2.5 * weight.nbytes
