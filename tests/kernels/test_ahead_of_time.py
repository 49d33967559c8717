"""What depends only on constants or parameters is done before the first call."""

import pytest

from iree_fusion_ext.ir import graph
from iree_fusion_ext.ir import module as modules
from tests.programs import Program
from tests.samples import SAMPLES
from tests.support import Compiled


class WithParameters(Program):
    def weight(self, *shape, **options):
        return self.parameter(f"w{len(self.parameters)}", Program().weight(*shape, **options).array)


def constant_dispatches(text, *flags):
    """Those of a call that read tensors, none of which comes from an argument or a global that a call stores."""
    flow = Compiled(text, target="cpu:haswell", flags=["--compile-to=flow", *flags]).module.decode()
    module = modules.parse(flow, modules.new_context())
    [main] = (op.operation for op in module.body.operations if op.operation.name == "util.func")
    varying, found = set(main.regions[0].blocks[0].arguments), []
    for op in graph.nested(main):
        if varying & set(op.operands):
            varying |= set(op.results)
        elif op.name == "flow.dispatch" and any(map(is_weight, op.operands)):
            found.append(str(op.attributes["entry_points"]))
    return found


def is_weight(value):
    source = graph.producer(value)
    return (
        is_weight(source.operands[0]) if source.name == "flow.tensor.reshape" else str(value.type).startswith("tensor")
    )


WITH_WEIGHTS = [name for name, each in SAMPLES.items() if 'dense<"0x' in each.program().text]


@pytest.mark.parametrize("kind", [Program, WithParameters])
@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_no_dispatch_of_a_call_has_only_constant_inputs(name, kind):
    p = kind()
    results = SAMPLES[name].write(p)
    p.returning(*results if isinstance(results, tuple | list) else [results])
    assert constant_dispatches(p.text) == []


def test_the_packing_of_parameters_is_found_if_it_is_not_hoisted():
    p = WithParameters()
    p.returning(p.matmul(p.input(9, 20), p.weight(20, 70)))
    assert constant_dispatches(p.text, "--iree-opt-const-expr-hoisting=false")
