"""On CPUs IREE pools allocations of up to 64 MB. A call that needs more maps fresh pages, which can double its time.

So a module can keep such a buffer from call to call. That is only right while calls take turns, so it is off until the
caller asks for it, as our runtime does.
"""

from __future__ import annotations

from iree_fusion_ext.engine.legalization import Changes, legalization
from iree_fusion_ext.ir import build, graph
from iree_fusion_ext.ir.bindings import Module, Operation, mlir
from iree_fusion_ext.ir.module import all_ops, functions_of
from iree_fusion_ext.ir.tensors import byte_count, is_tensor
from iree_fusion_ext.runtime.exports import KEEP_WORKSPACES

POOLED_BYTES = 64 << 20
# A run-time size may be many times its usual value.
_GROWTH = 8
_SWITCH = f"""
util.global private mutable @__keeps_workspaces = false
util.func public @{KEEP_WORKSPACES}() {{
  %true = arith.constant true
  util.global.store %true, @__keeps_workspaces : i1
  util.return
}}
"""
_WORKSPACE = f"""
util.global private mutable @NAME_buffer : !hal.buffer
util.func private @NAME(
  %device: !hal.device, %queue: i64, %wait: !hal.fence, %signal: !hal.fence, %pool: i64, %type: i32, %usage: i32,
  %size: index
) -> !hal.buffer {{
  %pooled = arith.constant {POOLED_BYTES} : index
  %none = util.null : !hal.buffer
  %is_large = arith.cmpi ugt, %size, %pooled : index
  %is_on = util.global.load @__keeps_workspaces : i1
  %keeps = arith.andi %is_large, %is_on : i1
  cf.cond_br %keeps, ^find, ^usual
^usual:
  %fresh = hal.device.queue.alloca<%device : !hal.device> affinity(%queue) wait(%wait) signal(%signal) pool(%pool)
    type(%type) usage(%usage) flags("None") : !hal.buffer{{%size}}
  util.return %fresh : !hal.buffer
^find:
  %old = util.global.load @NAME_buffer : !hal.buffer
  %is_first = util.cmp.eq %old, %none : !hal.buffer
  cf.cond_br %is_first, ^grow, ^measure
^measure:
  %length = hal.buffer.length<%old : !hal.buffer> : index
  %fits = arith.cmpi ule, %size, %length : index
  cf.cond_br %fits, ^use(%old : !hal.buffer), ^grow
^grow:
  %allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
  %new = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%type) usage(%usage)
    : !hal.buffer{{%size}}
  util.global.store %new, @NAME_buffer : !hal.buffer
  cf.br ^use(%new : !hal.buffer)
^use(%kept: !hal.buffer):
  hal.device.queue.barrier<%device : !hal.device> affinity(%queue) wait(%wait) signal(%signal) flags("None")
  util.return %kept : !hal.buffer
}}
"""


def may_outgrow_the_pool(module: Module) -> bool:
    """Whether what its kernels store could add up to that. It is asked before IREE plans the memory."""
    stored = [result for op in all_ops(module) if op.name == "flow.dispatch" for result in op.results]
    sizes = [byte_count(value) * (1 if value.type.has_static_shape else _GROWTH) for value in filter(is_tensor, stored)]
    return len(sizes) > 1 and sum(sizes) > POOLED_BYTES


@legalization
def keep_workspaces(module: Module) -> Changes:
    """For the HAL dialect."""
    entries = [function for function in functions_of(module) if "iree.abi.stub" in function.attributes]
    sites = [op for function in entries for op in _run_at_most_once(function) if _is_workspace(op)]
    if not sites:
        return
    names = [f"__workspace_{number}" for number in range(len(sites))]
    with module.context:
        helpers = mlir.Module.parse("".join([_SWITCH, *(_WORKSPACE.replace("NAME", name) for name in names)]))
    for helper in list(helpers.body.operations):
        module.body.append(helper)
    for op, name in zip(sites, names, strict=True):
        yield op, "a large one can be kept for the next call"
        with op.location, mlir.InsertionPoint(op):
            call = build.create(
                "util.call", list(op.operands), [op.result.type], callee=mlir.FlatSymbolRefAttr.get(name)
            )
        op.result.replace_all_uses_with(call.result)
        op.erase()


def _run_at_most_once(function: Operation) -> list[Operation]:
    """Ops of the function's own blocks. In a loop, one step's buffer may still be in use when the next is asked for."""
    blocks = list(function.regions[0].blocks)
    ends = [list(block.operations)[-1] for block in blocks]
    has_loop = any(blocks.index(target) <= number for number, end in enumerate(ends) for target in end.successors)
    return [op.operation for block in (blocks[:1] if has_loop else blocks) for op in block.operations]


def _is_workspace(op: Operation) -> bool:
    """An allocation that the function itself frees, whatever its caller holds."""
    if op.name != "hal.device.queue.alloca":
        return False
    users = {user.name for user in graph.users(op.result)}
    return "hal.device.queue.dealloca" in users and not any(name.startswith("hal.buffer.allocation") for name in users)
