"""Writes linalg programs and computes their results with NumPy in the same breath."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from iree_fusion_ext.runtime.signature import DTYPES, element_name
from tests.support import small

SCALAR_OPS = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.minimumf": np.minimum,
    "arith.negf": np.negative,
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.xori": np.bitwise_xor,
    "arith.maxsi": np.maximum,
    "math.absf": np.abs,
    "math.erf": np.vectorize(math.erf, otypes=[np.float32]),
    "math.exp": np.exp,
    "math.log": np.log,
    "math.roundeven": np.rint,
    "math.tanh": np.tanh,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
}
COMPARISONS = {
    "oeq": np.equal,
    "une": np.not_equal,
    "ogt": np.greater,
    "ole": np.less_equal,
    "ult": lambda a, b: ~(a >= b),
}


class Index(int):
    """An offset or a count that only the running program knows. It prints as the name of its value."""

    def __new__(cls, value, name):
        index = super().__new__(cls, value)
        index.name = name
        return index

    def __repr__(self):
        return self.name


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    array: np.ndarray
    dynamic: frozenset = frozenset()
    narrow: str | None = None
    """An element type that NumPy lacks."""

    @property
    def shape(self):
        return self.array.shape

    @property
    def element(self):
        return self.narrow or element_name(self.array.dtype)

    @property
    def type(self):
        sizes = ["?" if axis in self.dynamic else str(size) for axis, size in enumerate(self.shape)]
        return f"tensor<{'x'.join([*sizes, self.element])}>"


def _typed(tensors):
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


def _einsum(spec, a, b):
    """NumPy has none for bf16."""
    wide = np.result_type(a, np.float32) if "float" in a.dtype.name else a.dtype
    return np.einsum(spec, a.astype(wide), b.astype(wide), optimize=True).astype(a.dtype)


def _slide(image, kernel, strides, dilations):
    """[n, c, *spatial] as windows [n, c, *positions, *taps]."""
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(image, spans, axis=tuple(range(-len(spans), 0)))
    return windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]


class Program:
    """Specs are einsum's, as in `ij,j->ji`, with `0` for an axis of size one."""

    def __init__(self):
        self.arguments = []
        self.lines = []
        self.globals = []
        self.parameters = {}
        self.storage = {}
        """The arguments that are an `iree.abi.output`, each with the result that it takes."""
        self._names = itertools.count()

    def emit(self, op):
        name = f"%v{next(self._names)}"
        self.lines.append(f"{name} = {op}")
        return name

    def _define(self, op, array, dynamic=()):
        """`{type}` in `op` stands for the result's."""
        result = Tensor("", np.asarray(array), frozenset(dynamic))
        return Tensor(self.emit(op.replace("{type}", result.type)), result.array, result.dynamic)

    def input(self, *shape, dtype=np.float32, dynamic=(), array=None):
        array = small(*shape, dtype=dtype) if array is None else array
        self.arguments.append(Tensor(f"%in{len(self.arguments)}", array, frozenset(dynamic)))
        return self.arguments[-1]

    def weight(self, *shape, dtype=np.float32, array=None):
        array = small(*shape, dtype=dtype) if array is None else array
        return self._define(f'arith.constant dense<"0x{array.tobytes().hex()}"> : {{type}}', array)

    def nibbles(self, array):
        result = Tensor("", array.astype(np.int8), narrow="i4")
        return replace(
            result, name=self.emit(f'arith.constant dense<"0x{(result.array & 15).tobytes().hex()}"> : {result.type}')
        )

    def parameter(self, key, array):
        """A weight that is bound when the module is loaded."""
        result = Tensor("", array)
        self.parameters[key] = array
        self.globals.append(f'util.global private @{key} = #flow.parameter.named<"model"::"{key}"> : {result.type}')
        return replace(result, name=self.emit(f"util.global.load @{key} : {result.type}"))

    def load(self, key, initial, array):
        """A mutable global that starts as `initial`, and holds `array` in this call."""
        kind = Tensor("", initial).type
        self.globals.append(f'util.global private mutable @{key} = dense<"0x{initial.tobytes().hex()}"> : {kind}')
        return self._define(f"util.global.load @{key} : {kind}", array)

    def store(self, key, x):
        self.lines.append(f"util.global.store {x.name}, @{key} : {x.type}")

    def index(self, value):
        """Comes from an input of its own."""
        held = self.input(array=np.array(value, np.int32))
        word = self.emit(f"tensor.extract {held.name}[] : {held.type}")
        return Index(value, self.emit(f"arith.index_cast {word} : i32 to index"))

    def splat(self, value, *shape, dtype=np.float32):
        spelled = value if np.dtype(dtype).kind == "i" else f"{value:e}"
        return self._define(f"arith.constant dense<{spelled}> : {{type}}", np.full(shape, value, dtype))

    def scalar(self, value, element):
        if value == -np.inf:
            return self.emit(f"arith.constant 0x{np.array(value, DTYPES[element]).tobytes()[::-1].hex()} : {element}")
        text = f"{value:e}" if "f" in element else int(value)
        return self.emit(f"arith.constant {text} : {element}")

    def size(self, tensor, axis):
        """A number, or the name of a value that holds it."""
        if axis not in tensor.dynamic:
            return tensor.shape[axis]
        return self.emit(f"tensor.dim {tensor.name}, {self.scalar(axis, 'index')} : {tensor.type}")

    def empty(self, shape, dtype, sizes=None):
        dynamic = {axis: size for axis, size in enumerate(sizes or ()) if isinstance(size, str)}
        return self._define(f"tensor.empty({', '.join(dynamic.values())}) : {{type}}", np.zeros(shape, dtype), dynamic)

    def empty_like(self, x, dtype=None):
        return self.empty(x.shape, dtype or x.array.dtype, [self.size(x, axis) for axis in range(x.array.ndim)])

    def fill(self, value, shape, dtype=np.float32, sizes=None):
        init = self.empty(shape, dtype, sizes)
        op = f"linalg.fill ins({self.scalar(value, init.element)} : {init.element}) outs({_typed([init])}) -> {{type}}"
        return self._define(op, np.full(shape, value, dtype), init.dynamic)

    def _extents(self, spec, operands):
        sources, result = spec.split("->")
        places = {
            loop: (tensor, axis)
            for index, tensor in zip(sources.split(","), operands, strict=True)
            for axis, loop in enumerate(index)
        }
        places.pop("0", None)
        shape = [places[loop][0].shape[places[loop][1]] if loop in places else 1 for loop in result]
        return sources.split(","), result, shape, [self.size(*places[loop]) if loop in places else 1 for loop in result]

    def generic(self, spec, operands, init, body, array):
        sources, result = spec.split("->")
        loops = list(dict.fromkeys((result + sources).replace(",", "").replace("0", "")))
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(index)})>" for index in [*sources.split(","), result]
        )
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        arguments = ", ".join([*(f"%a{n}: {t.element}" for n, t in enumerate(operands)), f"%out: {init.element}"])
        op = (
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"ins({_typed(operands)}) outs({_typed([init])}) {{\n"
            f"^bb0({arguments}):\n{body}\nlinalg.yield %r : {init.element}\n}} -> {{type}}"
        )
        return self._define(op, np.broadcast_to(array, init.shape).astype(init.array.dtype), init.dynamic)

    @staticmethod
    def aligned(index, array, result):
        kept = index.replace("0", "")
        array = array.reshape([size for loop, size in zip(index, array.shape, strict=True) if loop != "0"])
        ordered = array.transpose([kept.index(loop) for loop in result if loop in kept])
        return np.expand_dims(ordered, [axis for axis, loop in enumerate(result) if loop not in kept])

    def map(self, op, *operands, spec=None, into=None):
        """With `into`, `op` takes that tensor's element last, through `outs`."""
        loops = "abcdefgh"[: operands[0].array.ndim]
        spec = spec or f"{','.join(loops[len(loops) - t.array.ndim :] for t in operands)}->{loops}"
        sources, result, shape, sizes = self._extents(spec, operands)
        arrays = [self.aligned(index, t.array, result) for index, t in zip(sources, operands, strict=True)]
        names = [f"%a{n}" for n in range(len(operands))] + ["%out"] * (into is not None)
        array = SCALAR_OPS[op](*arrays, *([] if into is None else [into.array]))
        init = into or self.empty(shape, operands[0].array.dtype, sizes)
        return self.generic(spec, operands, init, f"%r = {op} {', '.join(names)} : {init.element}", array)

    def convert(self, op, x, element):
        loops = "abcdefgh"[: x.array.ndim]
        init = self.empty_like(x, DTYPES[element])
        return self.generic(f"{loops}->{loops}", [x], init, f"%r = {op} %a0 : {x.element} to {element}", x.array)

    def _onto(self, init, operands, body, array, spec):
        """Without a spec, operands broadcast as NumPy's do."""
        loops = "abcdefgh"[: init.array.ndim]
        spec = spec or f"{','.join(loops[len(loops) - t.array.ndim :] for t in operands)}->{loops}"
        sources, result = spec.split("->")
        arrays = [self.aligned(index, t.array, result) for index, t in zip(sources.split(","), operands, strict=True)]
        return self.generic(spec, operands, init, body, array(*arrays))

    def compare(self, predicate, x, y, spec=None):
        body = f"%r = arith.cmpf {predicate}, %a0, %a1 : {x.element}"
        return self._onto(self.empty_like(x, np.bool_), [x, y], body, COMPARISONS[predicate], spec)

    def select(self, mask, x, y):
        body = f"%r = arith.select %a0, %a1, %a2 : {x.element}"
        return self._onto(self.empty_like(x), [mask, x, y], body, np.where, None)

    def add_index(self, x, axis):
        loops = "abcdefgh"[: x.array.ndim]
        init = self.empty_like(x)
        body = (
            f"%i = linalg.index {axis} : index\n%n = arith.index_cast %i : index to i32\n"
            "%f = arith.sitofp %n : i32 to f32\n%r = arith.addf %a0, %f : f32"
        )
        return self.generic(f"{loops}->{loops}", [x], init, body, x.array + np.indices(x.shape)[axis])

    def reduce(self, op, x, spec, start=0.0):
        [source], result, shape, sizes = self._extents(spec, [x])
        init = self.fill(start, shape, x.array.dtype, sizes)
        reduced = SCALAR_OPS[op].reduce(
            x.array, tuple(axis for axis, loop in enumerate(source) if loop not in result), initial=start
        )
        kept = "".join(loop for loop in source if loop in result)
        return self.generic(
            spec,
            [x],
            init,
            f"%r = {op} %a0, %out : {x.element}",
            self.aligned(kept, np.asarray(reduced), result.replace("0", "_")),
        )

    def contract(self, spec, a, b, init=None):
        _, _, shape, sizes = self._extents(spec, [a, b])
        init = init or self.fill(0, shape, a.array.dtype, sizes)
        kind = "f" if "f" in a.element else "i"
        body = f"%p = arith.mul{kind} %a0, %a1 : {a.element}\n%r = arith.add{kind} %out, %p : {a.element}"
        return self.generic(spec, [a, b], init, body, _einsum(spec, a.array, b.array) + init.array)

    def matmul(self, a, b, init=None, dtype=None):
        batched = a.array.ndim == 3
        _, _, shape, sizes = self._extents("bmk,bkn->bmn" if batched else "mk,kn->mn", [a, b])
        init = init or self.fill(0, shape, dtype or a.array.dtype, sizes)
        wide = init.array.dtype
        op = f"linalg.{'batch_' * batched}matmul ins({_typed([a, b])}) outs({_typed([init])}) -> {{type}}"
        return self._define(op, (a.array.astype(wide) @ b.array.astype(wide) + init.array).astype(wide), init.dynamic)

    def rows_of(self, table, ids):
        body = (
            "%i = arith.index_cast %a0 : i32 to index\n%j = linalg.index 1 : index\n"
            f"%r = tensor.extract {table.name}[%i, %j] : {table.type}"
        )
        init = self.empty([*ids.shape, table.shape[1]], table.array.dtype, [self.size(ids, 0), self.size(table, 1)])
        return self.generic("a->ab", [ids], init, body, table.array[ids.array])

    def transpose(self, x, *permutation):
        array = x.array.transpose(permutation)
        init = self.empty(array.shape, array.dtype, [self.size(x, axis) for axis in permutation])
        return self._define(
            f"linalg.transpose ins({_typed([x])}) outs({_typed([init])}) permutation = {list(permutation)}",
            array,
            init.dynamic,
        )

    def broadcast(self, x, shape, added, sizes=None):
        kept = iter(range(x.array.ndim))
        sizes = [(sizes or shape)[axis] if axis in added else self.size(x, next(kept)) for axis in range(len(shape))]
        init = self.empty(shape, x.array.dtype, sizes)
        array = np.broadcast_to(np.expand_dims(x.array, added), shape)
        return self._define(
            f"linalg.broadcast ins({_typed([x])}) outs({_typed([init])}) dimensions = {list(added)}",
            array,
            init.dynamic,
        )

    def softmax(self, x, axis):
        init = self.empty_like(x)
        powers = np.exp(x.array - x.array.max(axis, keepdims=True, initial=-np.inf))
        return self._define(
            f"linalg.softmax dimension({axis}) ins({_typed([x])}) outs({_typed([init])}) -> {{type}}",
            powers / powers.sum(axis, keepdims=True),
            x.dynamic,
        )

    def barrier(self, x):
        return self._define(f"util.optimization_barrier {x.name} : {x.type}", x.array, x.dynamic)

    def cast(self, x, dynamic):
        return self._define(f"tensor.cast {x.name} : {x.type} to {{type}}", x.array, dynamic)

    def collapse(self, x, *groups):
        shape = [int(np.prod([x.shape[axis] for axis in group])) for group in groups]
        dynamic = [number for number, group in enumerate(groups) if set(group) & x.dynamic]
        return self._define(
            f"tensor.collapse_shape {x.name} {list(map(list, groups))} : {x.type} into {{type}}",
            x.array.reshape(shape),
            dynamic,
        )

    def expand(self, x, *splits):
        """The first part of a dynamic axis is the dynamic one."""
        axes = itertools.count()
        groups = [[next(axes) for _ in split] for split in splits]
        sizes = [size for split in splits for size in split]
        shape = list(sizes)
        for axis in x.dynamic:
            rest = self.scalar(int(np.prod(splits[axis][1:])), "index")
            sizes[groups[axis][0]] = self.emit(f"arith.divui {self.size(x, axis)}, {rest} : index")
        op = (
            f"tensor.expand_shape {x.name} {groups} output_shape "
            f"[{', '.join(map(str, sizes))}] : {x.type} into {{type}}"
        )
        return self._define(op, x.array.reshape(shape), [groups[axis][0] for axis in x.dynamic])

    def slice(self, x, *windows):
        """Each window is (offset, size, stride), or None for the whole axis."""
        full = [window or (0, size, 1) for window, size in zip(windows, x.shape, strict=True)]
        sizes = [window[1] if window else self.size(x, axis) for axis, window in enumerate(windows)]
        array = x.array[tuple(slice(start, start + (size - 1) * step + 1, step) for start, size, step in full)]
        op = (
            f"tensor.extract_slice {x.name}{[w[0] for w in full]} [{', '.join(map(str, sizes))}] "
            f"{[w[2] for w in full]} : {x.type} to {{type}}"
        )
        return self._define(op, array, [axis for axis in x.dynamic if windows[axis] is None])

    def pad(self, x, low, high, value=0.0):
        arguments = ", ".join(f"%i{axis}: index" for axis in range(len(low)))
        op = (
            f"tensor.pad {x.name} low{list(low)} high{list(high)} {{\n^bb0({arguments}):\ntensor.yield "
            f"{self.scalar(value, x.element)} : {x.element}\n}} : {x.type} to {{type}}"
        )
        return self._define(op, np.pad(x.array, list(zip(low, high, strict=True)), constant_values=value), x.dynamic)

    def concat(self, axis, *parts):
        op = (
            f"tensor.concat dim({axis}) {', '.join(t.name for t in parts)} "
            f": ({', '.join(t.type for t in parts)}) -> {{type}}"
        )
        return self._define(op, np.concatenate([t.array for t in parts], axis), parts[0].dynamic)

    def insert(self, part, whole, offsets, strides=None):
        strides = strides or [1] * len(offsets)
        windows = zip(offsets, part.shape, strides, strict=True)
        array = whole.array.copy()
        array[tuple(slice(start, start + size * step, step) for start, size, step in windows)] = part.array
        sizes = ", ".join(str(self.size(part, axis)) for axis in range(len(offsets)))
        op = (
            f"tensor.insert_slice {part.name} into {whole.name}{list(offsets)} "
            f"[{sizes}] {list(strides)} : {part.type} into {{type}}"
        )
        return self._define(op, array, whole.dynamic)

    def _window_op(self, name, operands, array, start, strides, dilations, bias=None, positions=None):
        sizes = [self.size(operands[0], 0), *array.shape[1:]]
        for axis, size in (positions or {}).items():
            sizes[axis] = size
        if bias is None:
            init = self.fill(start, array.shape, array.dtype, sizes)
        else:
            channel = array.ndim - 1 if name.split("_")[-2].endswith("c") else 1
            init = self.broadcast(bias, array.shape, [axis for axis in range(array.ndim) if axis != channel], sizes)
            array = array + init.array
        steps = ", ".join(
            f"{key} = dense<{list(v)}> : tensor<{len(v)}xi64>"
            for key, v in (("strides", strides), ("dilations", dilations))
        )
        return self._define(
            f"linalg.{name} {{{steps}}} ins({_typed(operands)}) outs({_typed([init])}) -> {{type}}", array, init.dynamic
        )

    def _positions(self, image, axis, span, stride):
        """How often a window fits along a dynamic axis."""
        room = self.emit(f"arith.subi {self.size(image, axis)}, {self.scalar(span - stride, 'index')} : index")
        return self.emit(f"arith.divui {room}, {self.scalar(stride, 'index')} : index")

    def conv(self, name, image, filter, strides=None, dilations=None, bias=None, dtype=None, dynamic=()):
        """Any of linalg's named convolutions, whose name spells its layouts.

        The result's height and width are static, but for the axes in `dynamic`.
        """
        *_, image_axes, filter_axes = name.split("_")
        spatial = [axis for axis in image_axes if axis in "dhw"]
        strides, dilations = strides or [1] * len(spatial), dilations or [1] * len(spatial)
        rest = "".join(axis for axis in image_axes if axis not in spatial)
        wide = dtype or image.array.dtype
        ordered = np.einsum(f"{image_axes}->{rest}{''.join(spatial)}", image.array).astype(wide)
        windows = _slide(ordered, [filter.shape[filter_axes.index(axis)] for axis in spatial], strides, dilations)
        taps = str.maketrans("dhw", "DHW")
        result = image_axes if name.startswith("depthwise") else image_axes.replace("c", "f")
        spec = f"{rest}{''.join(spatial)}{''.join(spatial).upper()},{filter_axes.translate(taps)}->{result}"
        array = _einsum(spec, windows, filter.array.astype(wide))
        positions = {
            at: self._positions(image, at, (filter.shape[filter_axes.index(axis)] - 1) * dilation + 1, stride)
            for axis, stride, dilation in zip(spatial, strides, dilations, strict=True)
            if (at := image_axes.index(axis)) in dynamic
        }
        return self._window_op(name, [image, filter], array, 0, strides, dilations, bias, positions)

    def pool(self, kind, image, window, strides):
        """Channels first."""
        windows = _slide(image.array, window, strides, [1] * len(window))
        array = getattr(np, kind)(windows, axis=tuple(range(-len(window), 0)))
        name = f"pooling_nc{'hw'[-len(window) :]}_{kind}"
        return self._window_op(
            name,
            [image, self.empty(window, np.float32)],
            array,
            -np.inf if kind == "max" else 0,
            strides,
            [1] * len(window),
        )

    def repeat(self, times, x, body, array):
        """A loop that carries `x` through `body`, and ends with `array`."""
        return self.loop(times, x, lambda _, held: body(held), array)

    def loop(self, times, x, body, array):
        """As `repeat`, but `body` takes the counter first."""
        start, step, end = (n if isinstance(n, Index) else self.scalar(n, "index") for n in (0, 1, times))
        counter, held = f"%v{next(self._names)}", replace(x, name=f"%v{next(self._names)}")
        op = f"scf.for {counter} = {start} to {end} step {step} iter_args({held.name} = {x.name}) -> ({x.type}) {{"
        result = self._define(op, array, x.dynamic)
        self.lines.append(f"scf.yield {body(Index(0, counter), held).name} : {x.type}\n}}")
        return result

    def branch(self, flag, like, then, otherwise):
        """What `then` builds if the integer in `flag` is positive, or else what `otherwise` builds."""
        value = self.emit(f"tensor.extract {flag.name}[] : {flag.type}")
        positive = self.emit(f"arith.cmpi sgt, {value}, {self.scalar(0, 'i32')} : i32")
        name = self.emit(f"scf.if {positive} -> ({like.type}) {{")
        first = then()
        self.lines.append(f"scf.yield {first.name} : {like.type}\n}} else {{")
        second = otherwise()
        self.lines.append(f"scf.yield {second.name} : {like.type}\n}}")
        return Tensor(name, (first if flag.array > 0 else second).array, like.dynamic)

    def relu(self, x):
        return self.map("arith.maximumf", x, self.splat(0.0, dtype=x.array.dtype))

    def returning(self, *results):
        self.results = results
        return self

    @property
    def text(self):
        marks = {t: f" {{iree.abi.output = {self.results.index(held)} : index}}" for t, held in self.storage.items()}
        arguments = ", ".join(f"{t.name}: {t.type}{marks.get(t, '')}" for t in self.arguments)
        body = "\n".join(self.lines)
        return "\n".join(self.globals) + (
            f"\nfunc.func @main({arguments}) -> ({', '.join(t.type for t in self.results)}) "
            f"{{\n{body}\nreturn {_typed(self.results)}\n}}\n"
        )

    @property
    def inputs(self):
        return [t.array for t in self.arguments]

    @property
    def expected(self):
        return [t.array for t in self.results]
