"""A drawing is a function that takes a `Draw`, sets attributes on it, and returns the operands of one node.

An operand is None, an array for a constant, or the name that `Draw.data` or `Draw.weight` gave.
"""

import functools
import random
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = range(9, 29)
DRAWINGS = {}

_NAMES = {"float": "f4", "float16": "f2", "double": "f8", "bool": "?"}
_NAMES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DTYPES = {f"tensor({name})": np.dtype(code) for name, code in _NAMES.items()}


def drawing(operators, domain=""):
    def register(function):
        DRAWINGS.update({f"{domain}.{name}".lstrip("."): function for name in operators.split()})
        return function

    return register


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def int64(values):
    return np.array(values, np.int64)


@functools.cache
def _versions(operator):
    """Gives each schema of an operator with its opsets. ONNX Runtime's own operators have no schema here."""
    opsets = defaultdict(list)
    for opset in OPSETS:
        if onnx.defs.has(operator, opset) and not (schema := onnx.defs.get_schema(operator, opset)).deprecated:
            opsets[schema.since_version].append(opset)
    return [(onnx.defs.get_schema(operator, since), span) for since, span in opsets.items()] or [(None, OPSETS[4:])]


class Draw:
    """Holds the choices for one node. All its names start with `prefix`, so that many nodes fit in one graph."""

    def __init__(self, operator, prefix, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.domain, _, self.op = operator.rpartition(".")
        self.prefix = prefix
        self.schema, opsets = self.pick(*_versions(operator))
        self.opset = self.pick(*opsets)
        self.attributes, self.feed, self.declared, self.constants = {}, {}, {}, {}
        self.outputs = [True]
        """Says for each output whether it is asked for."""
        self.tolerance = 0
        """Replaces the tolerance of the result's type, if it is larger."""
        self.steps = 0
        """Integers that were rounded from floats may be off by so much."""
        self._all_constant = self.chance(0.15)
        self._dynamic_share = self.pick(0, 0, 0.5, 1)
        self._dim_styles = self.pick(["shared"], ["unnamed"], ["shared", "own", "unnamed"])

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def integer(self, low, high):
        return self.random.randint(low, high)

    def real(self, low, high):
        return round(self.random.uniform(low, high), 3)

    def distinct(self, count, low, high):
        """Gives numbers that differ as far as the range allows, since equal ones hide mix-ups."""
        pool = list(range(low, high + 1))
        return self.random.sample(pool * -(-count // len(pool)), count)

    def sizes(self, count):
        return [1 if self.chance(0.1) else size for size in self.distinct(count, 2, 7)]

    def shape(self, lowest_rank=0, highest_rank=4):
        return self.sizes(self.integer(lowest_rank, highest_rank))

    def broadcastable(self, shape):
        if self.chance(0.3):
            return list(shape)
        return [1 if self.chance(0.3) else size for size in shape[self.pick(0, self.integer(0, len(shape))) :]]

    def signed(self, index, size):
        """Counts from the end half of the time, which ONNX allows from opset 11."""
        return index - size * (self.opset >= 11 and self.chance())

    def axis(self, rank):
        return self.signed(self.integer(0, rank - 1), rank)

    def axes(self, rank):
        return [self.signed(axis, rank) for axis in self.distinct(self.integer(1, rank), 0, rank - 1)]

    def dtype(self, position=0, kinds="fiub"):
        """Gives a type that the schema allows for an input, or for the first output if `position` is None."""
        if self.schema is None:
            return np.dtype(self.pick("f4", "f4", "f2"))
        formal = self.schema.outputs[0] if position is None else self.schema.inputs[position]
        allowed = [dtype for name, dtype in _DTYPES.items() if name in formal.types and dtype.kind in kinds]
        return self.random.choices(allowed, [3 if dtype == np.float32 else 1 for dtype in allowed])[0]

    def between(self, shape, dtype, low, high):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.numbers.uniform(low, high, shape), dtype)
        low = max(low, 0) if np.dtype(dtype).kind in "ub" else low
        return np.asarray(self.numbers.integers(low, high, shape, endpoint=True)).astype(dtype)

    def small(self, shape, dtype, scale=1):
        """Gives values whose sums and products do not overflow."""
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.numbers.normal(0, scale, shape), dtype)
        return self.between(shape, dtype, -5, 1 if np.dtype(dtype).kind == "b" else 5)

    def wide(self, shape, dtype):
        """Gives integers from the whole range, but for the most negative, which has no negation."""
        limits = np.iinfo(dtype)
        return np.asarray(self.numbers.integers(limits.min + (limits.min < 0), limits.max, shape, dtype, True))

    def values(self, shape, dtype):
        return self.wide(shape, dtype) if np.dtype(dtype).kind in "iu" and self.chance() else self.small(shape, dtype)

    def tied(self, shape, dtype):
        """Often gives few different values, so that some are equal."""
        return self.between(shape, "i1", 0, 2).astype(dtype) if self.chance(0.4) else self.values(shape, dtype)

    def spiced(self, array, specials=(np.nan, np.inf, -np.inf, 0)):
        if array.dtype.kind != "f" or self.chance(0.7):
            return array
        is_special = self.numbers.random(array.shape) < 0.25
        return np.where(is_special, self.numbers.choice(specials, array.shape), array).astype(array.dtype)

    def constant(self, array):
        name = self._new_name()
        self.constants[name] = np.asarray(array)
        return name

    def data(self, array, static=()):
        """Mostly makes an input. Its `static` axes are those that no exporter leaves open, such as channels."""
        array = np.asarray(array)
        if self._all_constant or (self.feed and self.chance(0.15)):
            return self.constant(array)
        name = self._new_name()
        fixed = {axis % array.ndim for axis in static}
        self.feed[name] = array
        self.declared[name] = [
            size if axis in fixed or not self.chance(self._dynamic_share) else self._dim(name, axis, size)
            for axis, size in enumerate(array.shape)
        ]
        return name

    def weight(self, array):
        """Mostly makes a constant, and otherwise an input of static shape."""
        return self.constant(array) if self.chance(0.7) else self.data(array, range(np.ndim(array)))

    def optional(self, make, *arguments):
        return make(*arguments) if self.chance() else None

    def has(self, attribute):
        return self.schema is None or attribute in self.schema.attributes

    def takes(self, name):
        return any(formal.name == name for formal in self.schema.inputs)

    def set(self, **attributes):
        """Sets those of the attributes that this opset has."""
        self.attributes |= {name: value for name, value in attributes.items() if self.has(name)}

    def maybe(self, **attributes):
        self.set(**{name: value for name, value in attributes.items() if self.chance(0.65)})

    def option(self, name, value, default=None):
        """Sets the attribute or leaves it out, and gives the value that is then in force."""
        self.maybe(**{name: value})
        return self.attributes.get(name, default)

    def flags(self, names):
        self.maybe(**{name: self.pick(0, 1) for name in names.split()})

    def flag(self, name, default=0):
        return self.option(name, self.pick(1 - default, 1 - default, default), default)

    def moved(self, name, value, dtype=np.int64):
        """Sets an attribute in the opsets that have it, and gives the operand that replaced it in the others."""
        if self.has(name):
            return self.set(**{name: value})
        return np.array(value, dtype)

    def optional_outputs(self, count):
        self.outputs = [True, *(self.chance() for _ in range(count))]

    def graph(self, operands):
        """Gives the graph of the node, in which a constant is an initializer or a node, as exporters write both."""
        names = [name if isinstance(name, str | None) else self.constant(name) for name in operands]
        results = [f"{self.prefix}y{number}" if used else None for number, used in enumerate(self.outputs)]
        node = helper.make_node(
            self.op, _trimmed(names), _trimmed(results), f"{self.prefix}node", domain=self.domain, **self.attributes
        )
        nodes, initializers = [], []
        for name, array in self.constants.items():
            if self.chance(0.2):
                nodes.append(helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(array)))
            else:
                initializers.append(numpy_helper.from_array(array, name))
        inputs = [
            helper.make_tensor_value_info(name, code_of(array.dtype), self.declared[name])
            for name, array in self.feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results if name]
        return helper.make_graph([*nodes, node], "main", inputs, outputs, initializers)

    def _new_name(self):
        return f"{self.prefix}x{len(self.feed) + len(self.constants)}"

    def _dim(self, name, axis, size):
        dims = {"shared": f"{self.prefix}n{size}", "own": f"{name}_{axis}", "unnamed": None}
        return dims[self.pick(*self._dim_styles)]


def _trimmed(names):
    last = max((position for position, name in enumerate(names) if name), default=-1)
    return [name or "" for name in names[: last + 1]]
