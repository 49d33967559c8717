"""A program for each refusal code. Without rules, the default pipeline runs; with `COMPILE`, all of it."""

import re

import numpy as np
import pytest

from iree_fusion_ext.engine.rule import REGISTRY
from tests.encoded import PADDED, encoded_matmul, widened
from tests.programs import Program
from tests.samples import text_of
from tests.samples.attention import attention
from tests.samples.reductions import norm
from tests.support import ROOT, Compiled, case, optimize

COMPILE = "compile"
REFUSALS = {}


def refusal(code, *rules, **options):
    def register(write):
        REFUSALS[code] = (write, rules, options)

    return register


def _edited(text, old, new):
    assert old in text
    return lambda p: text.replace(old, new)


def _chain(p, length, op="arith.negf"):
    values = [p.input(3, 4)]
    for _ in range(length):
        values.append(p.map(op, values[-1]))
    return values[1:]


def _siblings(p, *weights, x=None):
    x = x or p.input(2, 5)
    return [p.matmul(x, each) for each in weights]


def _attention(p, **options):
    return attention(p, *(p.input(2, 3, 9, 8) for _ in range(3)), **options)


def _conv3x3(p, dtype=np.float32, strides=None, filter=None):
    return p.conv(
        "conv_2d_nhwc_hwcf", p.input(1, 9, 9, 3, dtype=dtype), filter or p.weight(3, 3, 3, 4, dtype=dtype), strides
    )


NEGATED = text_of("consumer_reads_its_init")
refusal("opaque-producer", "fuse-elementwise")(
    _edited(NEGATED, "%r = arith.negf", '%t = arith.constant true\ncf.assert %t, "checked"\n%r = arith.negf')
)
refusal("too-many-copies", "fuse-elementwise")(lambda p: _chain(p, 70))
refusal("too-large")(lambda p: _chain(p, 40, "math.tanh")[-1])
refusal("constant-producer")(lambda p: p.map("arith.addf", p.map("math.exp", p.weight(3, 4)), p.input(3, 4)))
refusal("recomputed")(lambda p: p.map("arith.addf", p.input(300, 400), p.map("math.exp", p.input(400))))
refusal("other-users")(lambda p: [x := p.map("math.exp", p.input(3, 4)), p.reduce("arith.addf", x, "ij->i")])
refusal("feeds-a-product")(lambda p: p.matmul(p.relu(p.input(3, 4)), p.input(4, 5)))
refusal("strided-pointwise")(lambda p: text_of("channels_first_strided_pointwise"))
refusal("padded-next", target="cuda:sm_80")(lambda p: text_of("residual_block_static"))
refusal("reshape-mixes-axes")(lambda p: text_of("flattened_features"))
refusal("mixed-layouts")(lambda p: p.concat(0, p.transpose(p.input(4, 2), 1, 0), p.input(9, 4)))
refusal("no-features", "conv-to-gemm")(lambda p: text_of("channels_first_depthwise"))
refusal("not-worth-it", COMPILE)(_conv3x3)
refusal("not-a-broadcast", "decompose-broadcasts")(
    lambda p: p.generic("ii->i", [p.input(3, 3)], p.empty([3], np.float32), "%r = math.exp %a0 : f32", 0)
)
refusal("partial-broadcast", "conv-to-gemm", "propagate-reshapes")(lambda p: case("rs_conv_row_and_column_bias"))
refusal("mixed-iterators", "propagate-reshapes")(
    lambda p: p.reduce("arith.addf", p.expand(p.input(12), [3, 4]), "ij->i")
)
refusal("different-axes", "fuse-reductions")(
    lambda p: [p.reduce("arith.addf", x, spec) for x in [p.input(3, 4)] for spec in ("ij->i", "ij->j")]
)
refusal("too-many-results", "fuse-reductions")(
    lambda p: [p.reduce("arith.addf", x, "ij->i", start) for x in [p.input(3, 4)] for start in range(6)]
)
refusal("rounds-twice", "fuse-elementwise")(
    lambda p: [x := p.map("arith.mulf", p.input(3, 4), p.input(4)), p.reduce("arith.addf", x, "ij->i")]
)
refusal("shares-a-kernel", COMPILE)(lambda p: text_of("sum_and_maximum"))
refusal("used-outside", "fuse-reductions")(
    lambda p: [
        each
        for x in [p.input(3, 4)]
        for total in [p.reduce("arith.addf", x, "ij->i")]
        for each in (total, p.map("arith.subf", x, total, spec="ij,i->ij"))
    ]
)
refusal("too-few-rows", target="cuda:sm_80")(lambda p: _siblings(p, p.input(5, 3), p.input(5, 3)))
refusal("irregular-rows", target="cuda:sm_80")(lambda p: norm(p, "softmax", 32, 9001))
refusal("dependent", "fuse-horizontal")(lambda p: case("hz_third_needs_second"))
refusal("group-full", "fuse-horizontal")(lambda p: _siblings(p, *(p.input(5, 2) for _ in range(9))))
refusal("different-access", "fuse-horizontal")(
    lambda p: [p.contract(spec, x, p.input(4, 3)) for x in [p.input(4, 4)] for spec in ("mk,kn->mn", "km,kn->mn")]
)
refusal("different-weights", "fuse-horizontal")(
    lambda p: [
        p.contract(spec, x, p.input(*shape))
        for x in [p.input(2, 3, 4)]
        for spec, shape in (("bmk,kn->bmn", (4, 5)), ("bmk,bkn->bmn", (2, 4, 5)))
    ]
)
refusal("different-arithmetic", "fuse-horizontal")(
    lambda p: _siblings(p, p.input(5, 3), p.input(5, 3, dtype=np.float16))
)
refusal("weights-change")(lambda p: case("hz_differing_inits"))
refusal("weights-shared")(lambda p: [each for w in [p.weight(5, 3)] for each in (w, *_siblings(p, w, p.weight(5, 4)))])
refusal("weights-quantized")(
    lambda p: _siblings(p, *(p.convert("arith.sitofp", p.weight(5, n, dtype=np.int8), "f32") for n in (3, 4)))
)
refusal("different-epilogues", "fuse-horizontal")(lambda p: text_of("differing_epilogues"))
refusal("operands-change")(
    lambda p: [
        p.map("arith.addf", each, p.input(each.shape[1]))
        for each in _siblings(p, p.weight(5, 3), p.weight(5, 4), x=p.input(1, 5))
    ]
)
refusal("slices-are-copies")(lambda p: text_of("unequal_projections_many_rows"))
refusal("different-widths", target="cuda:sm_80")(lambda p: text_of("unequal_projections_many_rows"))
refusal("slow-with-several-results")(lambda p: text_of("heads_with_their_own_layouts_of_weights"))
refusal("pads-in-place", "hoist-encodings")(lambda p: PADDED)
refusal("needed-inside", "hoist-encodings")(lambda p: encoded_matmul(lambda p: p.map("arith.negf", p.input(5, 7))).text)
refusal("broadcast-on-gpus", "hoist-encodings", target="rocm:gfx942")(
    lambda p: encoded_matmul(widened, epilogue=lambda p, y: p.map("arith.addf", y, p.input(7), spec="mn,n->mn")).text
)
WIDENING = "%r = arith.sitofp %a0 : i8 to f32"
refusal("uses-position", "hoist-encodings")(
    _edited(
        encoded_matmul(widened).text,
        WIDENING,
        "%i = linalg.index 0 : index\n%j = arith.index_cast %i : index to i8\n%k "
        "= arith.muli %j, %a0 : i8\n%r = arith.sitofp %k : i8 to f32",
    )
)
refusal("divides-by-padding", "hoist-encodings")(
    _edited(
        encoded_matmul(widened).text,
        WIDENING,
        "%n = arith.constant 9 : i8\n%k = arith.divsi %n, %a0 : i8\n%r = arith.sitofp %k : i8 to f32",
    )
)
refusal("may-overflow")(
    lambda p: p.matmul(
        p.input(3, 5, dtype=np.int8, dynamic=[1]), p.input(5, 4, dtype=np.int8, dynamic=[0]), dtype=np.int64
    )
)
refusal("no-dot-product", COMPILE, target="cpu:x86-64")(lambda p: text_of("quantized_convolution_signed"))
refusal("needs-whole-words", COMPILE, target="cpu:haswell")(
    lambda p: p.matmul(p.input(8, 16, dtype=np.int8), p.weight(16, 24, dtype=np.int8), dtype=np.int32)
)
refusal("strided", "winograd")(lambda p: _conv3x3(p, strides=(2, 2)))
refusal("not-f32", "winograd")(lambda p: _conv3x3(p, np.int32))
refusal("filter-changes", COMPILE)(lambda p: _conv3x3(p, filter=p.input(3, 3, 3, 4)))
refusal("filter-quantized", COMPILE)(
    lambda p: _conv3x3(p, filter=p.convert("arith.sitofp", p.weight(3, 3, 3, 4, dtype=np.int8), "f32"))
)
refusal("no-kernels", COMPILE, disable=["form-kernels", "conv-to-gemm"])(_conv3x3)
refusal("left-to-iree", COMPILE, target="cpu:x86-64")(lambda p: text_of("convolution_of_bytes"))
refusal("constant-result", COMPILE)(lambda p: p.map("arith.addf", p.map("math.exp", p.weight(3, 4)), p.input(3, 4)))
refusal("copy-is-cheaper", COMPILE)(
    lambda p: p.conv("conv_2d_nhwc_hwcf", p.pad(p.input(1, 9, 9, 64), *[[0, 1, 1, 0]] * 2), p.weight(2, 2, 64, 64))
)
refusal("behind-padding", COMPILE)(lambda p: p.pad(p.matmul(p.input(3, 4), p.input(4, 5)), [1, 0], [0, 1]))
refusal("operand-too-large", COMPILE)(
    lambda p: p.matmul(p.matmul(p.input(60, 500), p.input(500, 400)), p.input(400, 16))
)
refusal("overwritten", COMPILE)(
    lambda p: [p.insert(p.map("arith.negf", p.slice(x, None, (0, 4, 1))), x, [0, 1]) for x in [p.input(3, 5)]]
)
refusal("not-a-softmax", COMPILE)(lambda p: _attention(p, after=lambda weights: p.map("math.tanh", weights)))
refusal("streams-alone", COMPILE)(lambda p: p.contract("bhqd,de->bhqe", _attention(p), p.weight(8, 8)))
refusal("stack-limit", COMPILE)(lambda p: norm(p, "softmax", 9, 20_000))
refusal("needs-unrolling", COMPILE)(lambda p: text_of("wide_three_by_three_large_tiles"))
refusal("rarely-needed", COMPILE)(lambda p: text_of("wide_three_by_three_large_tiles"))
refusal("stored-by-producer", COMPILE)(
    lambda p: p.matmul(
        p.collapse(p.transpose(p.matmul(p.input(2, 3, 4), p.input(2, 4, 8)), 1, 0, 2), [0], [1, 2]), p.input(16, 5)
    )
)


@refusal("other-block", "fuse-elementwise")
def _(p):
    x = p.map("arith.negf", p.input(3))
    name = p.emit(f"scf.execute_region -> {x.type} {{")
    p.lines.append(f"scf.yield {p.map('math.exp', x).name} : {x.type}\n}}")
    return type(x)(name, x.array)


@refusal("no-common-spot", "fuse-horizontal")
def _(p):
    x, late = p.input(2, 5), p.input(5, 3)
    first = p.matmul(x, p.input(5, 3))
    return first, p.matmul(x, type(x)(p.emit(f"util.optimization_barrier {late.name} : {late.type}"), late.array))


@refusal("dynamic-image", "winograd")
def _(p):
    p.returning(_conv3x3(p))
    return (
        p.text.replace("1x9x9x3", "1x?x9x3")
        .replace("1x7x7x4", "1x?x7x4")
        .replace("tensor.empty()", "tensor.empty(%n)")
        .replace("{\n", "{\n%n = util.unfoldable_constant 7 : index\n", 1)
    )


refusal("size-preferred", COMPILE, prefer_size=True)(_conv3x3)
refusal("loop-stays", COMPILE)(
    lambda p: (
        """func.func @main(%x: tensor<8xf32>, %n: index, %limit: index) -> tensor<8xf32> {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %y = scf.for %step = %zero to %n step %one iter_args(%held = %x) -> tensor<8xf32> {
        %holds = arith.cmpi ne, %step, %limit : index
        cf.assert %holds, "checked"
        %next = linalg.map { math.tanh } ins(%held : tensor<8xf32>) outs(%held : tensor<8xf32>)
        scf.yield %next : tensor<8xf32>
      }
      return %y : tensor<8xf32>
    }"""
    )
)
refusal("not-on-gpus", COMPILE, target="cuda:sm_80", script=ROOT / "transforms" / "cpu.mlir")(_conv3x3)
ROUNDS = {"target": "cpu:cooperlake", "precision": "bf16"}
refusal("needs-precision", COMPILE, target="cpu:cooperlake")(lambda p: p.matmul(p.input(64, 256), p.weight(256, 320)))
refusal("faster-by-winograd", COMPILE, **ROUNDS)(
    lambda p: p.conv("conv_2d_nhwc_hwcf", p.input(1, 34, 34, 256), p.weight(3, 3, 256, 256))
)


@refusal("in-a-loop", COMPILE, **ROUNDS)
def _(p):
    state, weights = p.input(2, 256), p.weight(256, 256)
    return p.loop(p.index(3), state, lambda _, held: p.matmul(held, weights), state.array)


refusal("shared-memory-limit", COMPILE, target="cuda:sm_80")(lambda p: norm(p, "softmax", 40, 20_000))


@pytest.mark.parametrize("code", REFUSALS)
def test_refusal(code):
    write, rules, options = REFUSALS[code]
    p = Program()
    made = write(p)
    text = made if isinstance(made, str) else p.returning(*made if isinstance(made, list | tuple) else [made]).text
    result = (
        Compiled(text, flags=["--compile-to=preprocessing"], **options)
        if rules == (COMPILE,)
        else optimize(text, *rules, **options)
    )
    assert code in result.refused


def _codes_in_the_source():
    source = "".join(
        path.read_text()
        for folder in ("rules", "fusion", "kernel", "schedule", "backends")
        for path in (ROOT / "iree_fusion_ext" / folder).rglob("*.py")
    )
    return set(re.findall(r'[,(]\s*"([a-z]+(?:-[a-z0-9]+)*)",\s*f?"[A-Za-z{][^\s"]* ', source)) - set(REGISTRY)


def test_every_code_has_a_program_and_is_in_the_manual():
    manual = (ROOT / "docs" / "rules.md").read_text()
    assert _codes_in_the_source() == set(REFUSALS)
    assert not [code for code in REFUSALS if f"`{code}`" not in manual]
