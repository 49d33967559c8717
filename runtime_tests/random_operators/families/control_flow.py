"""These operators have bodies, which also read values from the graph around them."""

import numpy as np
import onnx

from runtime_tests.random_operators.draw import code_of, drawing, int64


def _dtype(draw):
    return np.dtype(draw.pick("f4", "f4", "f8", "f2", "i4", "i8"))


def _numbers(draw, shape, dtype):
    """Halves are whole numbers, since ONNX Runtime does not round between the operators of a body, and we do."""
    array = draw.small(shape, dtype)
    return np.asarray(np.rint(array)) if dtype == np.float16 else array


def _typed(dtype, rank):
    name = onnx.TensorProto.DataType.Name(code_of(dtype)).lower()
    return f"{name}[{','.join('?' * rank)}]" if rank else name


def _body(draw, text):
    """Parses a graph in which `$` stands for the prefix of the names, and names its nodes."""
    graph = onnx.parser.parse_graph(text.replace("$", draw.prefix))
    for node in graph.node:
        node.name = node.output[0]
    return graph


@drawing("If")
def branch(draw):
    dtype, shape = _dtype(draw), draw.shape(0, 3)
    left, right = (draw.data(_numbers(draw, sizes, dtype)) for sizes in (shape, draw.broadcastable(shape)))
    choices = [f"{op}({left}, {right})" for op in ("Add", "Sub", "Mul")] + [f"Identity({left})", f"Neg({left})"]
    if shape and draw.opset >= 11:
        choices += [f"Concat<axis=0>({left}, {left})", f"Transpose({left})"]
    draw.outputs = [True] * draw.integer(1, 2)
    for side, expressions in zip(("then", "else"), np.reshape(draw.random.sample(choices, 4), [2, 2]), strict=True):
        results = {f"${side}{number}": expressions[number] for number in range(len(draw.outputs))}
        outputs = ", ".join(f"{_typed(dtype, len(shape))} {name}" for name in results)
        nodes = " ".join(f"{name} = {expression}" for name, expression in results.items())
        draw.set(**{f"{side}_branch": _body(draw, f"${side} () => ({outputs}) {{ {nodes} }}")})
    return [draw.data(_numbers(draw, draw.pick([], [1]), np.bool_))]


@drawing("Loop")
def loop(draw):
    dtype, shape = _dtype(draw), draw.shape(0, 3)
    state = draw.data(_numbers(draw, shape, dtype))
    outer, tensor = draw.data(_numbers(draw, draw.broadcastable(shape), dtype)), _typed(dtype, len(shape))
    has_count, has_condition = draw.pick((True, True), (True, False), (False, True))
    stops_itself = has_condition and (not has_count or draw.chance())
    proceed = f"Less($step, {draw.weight(int64(draw.integer(0, 4)))})" if stops_itself else "Identity($running)"
    grows = bool(shape) and draw.chance(0.2)
    update = f"Concat<axis=0>($state, {state})" if grows else f"{draw.pick('Add', 'Sub')}($term, $state)"
    collects = not grows and draw.chance(0.7)
    text = f"""$body (int64 $step, bool $running, {tensor} $state)
        => (bool $proceed, {tensor} $next {f", {tensor} $collected" * collects}) {{
        $proceed = {proceed}
        $number = Cast<to={code_of(dtype)}>($step)
        $term = Mul($number, {outer})
        $next = {update}
        {f"$collected = Add($state, {outer})" * collects}
    }}"""
    draw.set(body=_body(draw, text))
    draw.outputs = [True] * (1 + collects)
    # What is collected in no steps has no defined shape.
    count = draw.data(int64(draw.integer(int(collects), 5))) if has_count else None
    return [count, draw.data(np.array(collects or draw.chance(0.8))) if has_condition else None, state]


@drawing("Scan")
def scan(draw):
    dtype, (steps, *shape) = _dtype(draw), draw.shape(1, 3)
    inputs, outputs, rank, tensor = draw.integer(1, 2), draw.integer(0, 2), len(shape) + 1, _typed(dtype, len(shape))
    operands = [draw.data(_numbers(draw, shape, dtype))]
    outer = draw.data(_numbers(draw, draw.broadcastable(shape), dtype))
    for axis in draw.option("scan_input_axes", [draw.axis(rank) for _ in range(inputs)], [0] * inputs):
        operands.append(draw.data(np.moveaxis(_numbers(draw, [steps, *shape], dtype), 0, axis).copy()))
    draw.maybe(scan_input_directions=[draw.pick(0, 1) for _ in range(inputs)])
    if outputs:
        draw.maybe(scan_output_axes=[draw.axis(rank) for _ in range(outputs)])
        draw.maybe(scan_output_directions=[draw.pick(0, 1) for _ in range(outputs)])
    rows = "".join(f", {tensor} $row{number}" for number in range(inputs))
    collected = "".join(f", {tensor} $out{number}" for number in range(outputs))
    nodes = [f"$term = Mul($row0, {outer})", "$next = Sub($term, $state)"]
    nodes += [f"$out0 = Add($next, $row{inputs - 1})", "$out1 = Identity($state)"][:outputs]
    body = _body(draw, f"$body ({tensor} $state {rows}) => ({tensor} $next {collected}) {{ {' '.join(nodes)} }}")
    draw.set(body=body, num_scan_inputs=inputs)
    draw.outputs = [True] * (1 + outputs)
    return operands
