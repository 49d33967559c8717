"""A rule of your own. Try it with `--plugin=multiply_by_reciprocal.py --rules=multiply-by-reciprocal`."""

import math

from iree_fusion_ext.authoring import Apply, Constant, Elementwise, Plan, Scalar, apply, generic, number, require, rule


@rule("multiply-by-reciprocal", on=Elementwise)
def multiply_by_reciprocal(op: Elementwise) -> Plan | None:
    """x / 8  ->  x * 0.125"""
    divisors = []

    def without_division(node: Scalar) -> Scalar:
        match node:
            case Apply("arith.divf", (x, Constant(divisor))) if 2**-14 <= abs(divisor.value) <= 2**14:
                divisors.append(divisor.value)
                return apply("arith.mulf", x, number(1 / divisor.value, x.type))
        return node

    nest = op.nest.rewritten(without_division)
    if not divisors:
        return None
    require(all(abs(math.frexp(each)[0]) == 0.5 for each in divisors), "inexact", "a divisor is no power of two")
    return Plan(replaces=[op.op], build=lambda: generic(nest))
