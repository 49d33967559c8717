"""For each workaround, a small program on which IREE goes wrong without it."""

from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from runtime_tests.test_control_flow import negated_or_doubled
from tests.programs import Program, Tensor
from tests.samples.layouts import concat_by_insertion
from tests.support import Compiled, ThroughOpt

FAULTS = {}


@dataclass(frozen=True)
class Fault:
    build: object
    target: str = "cpu"
    runs: bool = True
    """False where the fault is in compiling, and no device is needed."""
    compile_: type = Compiled
    options: dict = field(default_factory=dict)

    def program(self):
        p = Program()
        results = self.build(p)
        return p.returning(*results) if isinstance(results, tuple) else p.returning(results)


def fault(target="cpu", *, runs=True, compile_=Compiled, rewrites=False, **options):
    """The function has the workaround's name. Without `rewrites`, IREE gets the program as it is written."""

    def register(build):
        settings = options if rewrites else {**options, "max_rewrites": 0}
        FAULTS[build.__name__] = Fault(build, target, runs, compile_, settings)
        return build

    return register


@fault()
def split_ops_of_many_inputs(p):
    terms = [p.input(9) for _ in range(40)]
    sums = [f"%s{n} = arith.addf %{'s' if n > 1 else 'a'}{n - 1}, %a{n} : f32" for n in range(1, 40)]
    body = "\n".join(sums).replace("%s39", "%r")
    return p.generic(",".join("a" * 40) + "->a", terms, p.empty_like(terms[0]), body, sum(p.inputs))


@fault()
def cut_chains_of_many_inputs(p):
    return reduce(partial(p.map, "arith.addf"), [p.input(9) for _ in range(40)])


@fault()
def drop_empty_loops(p):
    return p.matmul(p.input(4, 0, dtype=np.int8), p.input(0, 16, dtype=np.int8), dtype=np.int32)


@fault()
def add_sliced_inits_afterwards(p):
    start, terms = p.slice(p.input(1024), (0, 480, 1)), p.input(480, 12)
    return p.generic("ak->a", [terms], start, "%r = arith.addf %a0, %out : f32", start.array + terms.array.sum(1))


@fault(compile_=ThroughOpt)
def store_scattered_inits(p):
    start = p.slice(p.input(3, 4, 5, 2, dynamic=[0]), (p.index(1), 1, 1), None, None, (p.index(1), 1, 2))
    return p.contract("abck,kd->abcd", p.input(1, 4, 5, 17), p.input(17, 1), start)


@fault(rules=["hoist-layouts"], rewrites=True)
def store_convolutions_whole(p):
    return concat_by_insertion(p)


@fault("cuda", rules=["fuse-elementwise", "fuse-reductions"], rewrites=True)
def read_along_reductions(p):
    return p.reduce("arith.addf", p.broadcast(p.input(6), (6, 256), [1]), "ab->a")


@fault("vulkan")
def extend_signs_by_hand(p):
    return p.matmul(p.input(64, 64, dtype=np.int8), p.input(64, 64, dtype=np.int8), dtype=np.int32)


@fault()
def store_before_strided_slices(p):
    wide = p.convert("arith.extf", p.input(4, 6, dynamic=[0, 1]), "f64")
    step = p.index(1)
    return p.map("arith.negf", p.slice(wide, (0, 4, step), (0, 6, step)))


@fault(rewrites=True)
def refine_concats(p):
    x = p.input(6, 33, dynamic=[1])
    joined = p.concat(0, x, p.map("arith.negf", x))
    return joined, p.cast(joined, [0])


@fault("vulkan", rules=["hoist-layouts"], rewrites=True)
def dispatch_scrambled_broadcasts_alone(p):
    conv = p.conv("conv_2d_nchw_fchw", p.input(2, 3, 19, 6), p.input(12, 3, 3, 3))
    return p.map("arith.addf", conv, p.input(2, 12, 5, 17, 4), spec="nchw,ncdhw->ncdhw")


@fault(rules=["hoist-layouts"], rewrites=True)
def trim_unread_pixels(p):
    return p.pool("sum", p.input(5, 6, 3, 5), (2, 3), (2, 2))


@fault("cpu:skylake-avx512", runs=False, disable=["form-kernels"], rewrites=True)
def repack_in_a_dispatch_of_its_own(p):
    product = p.matmul(p.input(128, 64), p.input(64, 1536))
    hidden = p.map("math.tanh", p.map("arith.addf", product, p.input(1536), spec="mn,n->mn"))
    return p.matmul(p.add_index(hidden, 0), p.input(1536, 64))


@fault("vulkan")
def record_commands_on_each_call(p):
    return p.concat(0, p.input(4, 8), p.input(3, 8))


@fault("cuda")
def skip_empty_launches(p):
    return p.map("arith.negf", p.input(0, 6, dynamic=[0]))


@fault("vulkan")
def bind_no_empty_buffers(p):
    return p.map("arith.negf", p.input(0, 6, dynamic=[0]))


@fault("cuda", rules=["form-kernels"], rewrites=True)
def compute_constants_on_the_device(p):
    return p.map("arith.addf", p.matmul(p.weight(40, 50), p.weight(50, 60)), p.input(40, 60)), p.matmul(
        p.weight(40, 50), p.weight(50, 60)
    )


@fault("rocm")
def keep_nans_in_extremes(p):
    return p.map("arith.maximumf", p.input(array=np.float32([np.nan, 1, -1])), p.input(3))


@fault("rocm")
def widen_unsigned_bytes(p):
    data, weights = p.input(16, 64, dtype=np.int8), p.input(64, 16, dtype=np.int8)
    body = """%x = arith.extui %a0 : i8 to i32
    %y = arith.extsi %a1 : i8 to i32
    %p = arith.muli %x, %y : i32
    %r = arith.addi %out, %p : i32"""
    sums = data.array.view(np.uint8).astype(np.int32) @ weights.array
    return p.generic("ak,kb->ab", [data, weights], p.weight(array=np.zeros_like(sums)), body, sums)


@fault("rocm", rules=["hoist-layouts"], rewrites=True)
def order_filters_like_images(p):
    return p.conv("conv_1d_ncw_fcw", p.input(2, 3, 23), p.weight(5, 3, 4), None, None)


@fault("cuda")
def take_rows_from_the_left(p):
    return p.contract("mk,kn->nm", p.input(64, 32, dtype=np.float16), p.input(32, 128, dtype=np.float16))


@fault("rocm")
def add_inits_of_products_afterwards(p):
    y = p.map("arith.addf", p.matmul(p.input(24, 17), p.input(17, 33), init=p.input(24, 33)), p.input(24, 33))
    return y, p.convert("arith.fptosi", y, "i8")


@fault("rocm:gfx942", runs=False)
def keep_doubles_scalar(p):
    x = p.input(6018, dtype=np.float64)
    return p.generic("a->a", [x], p.empty_like(x), "%r = math.sinh %a0 : f64", np.sinh(x.array))


@fault()
def widen_constant_nibbles(p):
    narrow = p.nibbles(np.arange(37 * 70).reshape(37, 70) % 7 - 3)
    wide = p.convert("arith.sitofp", p.convert("arith.extsi", narrow, "i32"), "f32")
    return p.map("arith.mulf", wide, p.input(70))


@fault(rewrites=True)
def pin_control_flow(p):
    x = chosen = p.relu(p.matmul(p.input(4, 5), p.weight(5, 6)))
    for flag in (1, 0):
        chosen = negated_or_doubled(p, chosen, p.input(array=np.int32(flag)))
    return p.pad(chosen, [1, 1], [1, 1], 3.0), p.map("arith.negf", p.broadcast(x, (3, 4, 6), [0]))


@fault(rewrites=True)
def separate_carried_tensors(p):
    x = p.input(1, 4, 15, 17, dynamic=[2])
    rows = p.collapse(x, [0, 1], [2], [3])
    first = p.map("arith.negf", p.broadcast(x, (1, 4, 15, 17, 17), [3], [1, 4, p.size(x, 2), 17, 17]))
    second = p.concat(2, rows, p.map("math.absf", p.input(4, 15, 17, dynamic=[1])))
    part, wanted = p.input(1, 15, 9, dynamic=[1]), second.array.copy()
    wanted[:2, :, :9] += part.array

    def step(row, held):
        start = p.index(0)
        return p.insert(
            p.map("arith.addf", p.slice(held, (row, 1, 1), None, (start, 9, 1)), part), held, [row, 0, start]
        )

    return first, p.loop(2, second, step, wanted)


@fault()
def crop_before_padding(p):
    x = p.input(3, 6)
    filler = f"^bb0(%i: index, %j: index):\ntensor.yield {p.scalar(7, 'f32')} : f32"
    amounts = f"low[0, {p.index(-2)!r}] high[0, {p.index(3)!r}]"
    padded = p.emit(f"tensor.pad {x.name} {amounts} {{\n{filler}\n}} : {x.type} to tensor<3x?xf32>")
    return Tensor(padded, np.pad(x.array[:, 2:], [(0, 0), (0, 3)], constant_values=7), frozenset([1]))


@fault()
def truncate_before_casts(p):
    x = p.input(array=np.float32(2.9))
    whole = p.emit(f"arith.fptosi {p.emit(f'tensor.extract {x.name}[] : {x.type}')} : f32 to i32")
    return p.fill(1.0, [2], sizes=[p.emit(f"arith.index_cast {whole} : i32 to index")])


@fault()
def separate_results(p):
    x = p.input(70, 35)
    y = p.map("arith.addf", x, x)
    return p.insert(p.transpose(p.slice(y, (20, 35, 1), None), 1, 0), y, [10, 0])


@fault()
def keep_reads_before_updates(p):
    first, second = (p.matmul(p.input(8, depth), p.input(depth, 8)) for depth in (5, 7))
    return p.matmul(first, second), p.insert(p.input(3, 8), first, [1, 0]), p.map("arith.negf", p.input(5, 9))


@fault(rewrites=True)
def keep_shared_tensors_intact(p):
    x = p.input(4, 33)
    y = p.map("arith.addf", x, x)
    return p.insert(p.input(array=np.full((1, 33), 9, np.float32)), p.barrier(y), [1, 0]), y


@fault(rewrites=True)
def compute_updated_tensors_once(p):
    counting = p.add_index(p.fill(2.0, [5]), 0)
    raised = p.map("arith.addf", p.slice(counting, (3, 2, 1)), p.weight(array=np.float32([7, 9])))
    return p.insert(raised, counting, [3]), counting


@fault(compile_=ThroughOpt)
def copy_before_updates(p):
    x = p.input(70, 35)
    y = p.map("arith.addf", x, x)
    return p.insert(p.transpose(p.slice(y, (20, 35, 1), None), 1, 0), y, [10, 0])


@fault(compile_=ThroughOpt, rules=["fuse-elementwise"], rewrites=True)
def store_results_transposed(p):
    shared = p.map("arith.mulf", p.input(3, 4, 5), p.input(5))
    return p.transpose(shared, 2, 0, 1), p.pad(p.map("arith.negf", shared), [0, 1, 0], [0, 0, 1])


@fault()
def hide_uniform_terms(p):
    return p.map("arith.addf", p.input(1, 2, 6), p.reduce("arith.addf", p.fill(3, (1, 2, 6, 8)), "abcd->abc"))
