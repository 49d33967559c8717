"""Side effects and control flow, which no rewrite may reach across."""

import numpy as np

from runtime_tests.generator.elementwise import unary
from tests.programs import Tensor


def side_effect(w, x):
    return None if x.dynamic else Tensor(w.p.emit(f"util.optimization_barrier {x.name} : {x.type}"), x.array)


def loop(w, x):
    if x.dynamic:
        return None
    captured = w.like(x.shape)
    return w.p.repeat(2, x, lambda held: w.p.map("arith.addf", held, captured), x.array + 2 * captured.array)


def branch(w, x):
    p, flag = w.p, w.p.input(array=w.data([], np.int32))
    value = p.emit(f"tensor.extract {flag.name}[] : {flag.type}")
    positive = p.emit(f"arith.cmpi sgt, {value}, {p.scalar(0, 'i32')} : i32")
    name = p.emit(f"scf.if {positive} -> ({x.type}) {{")
    then = unary(w, x)
    p.lines.append(f"scf.yield {then.name} : {x.type}\n}} else {{")
    otherwise = p.map("arith.subf", x, w.like(x.shape, x.dynamic))
    p.lines.append(f"scf.yield {otherwise.name} : {x.type}\n}}")
    return Tensor(name, (then if flag.array > 0 else otherwise).array, x.dynamic)


STEPS = {side_effect: 2, loop: 1.5, branch: 1}
