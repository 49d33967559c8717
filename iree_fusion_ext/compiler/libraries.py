"""Links a CPU module's kernels into a few libraries, which LLVM then compiles side by side.

IREE links them all into one, which takes one thread for half of its time. With a library for each kernel, setting
each up takes longer than is gained.
"""

from __future__ import annotations

from iree_fusion_ext.ir.bindings import Operation, mlir, passmanager

WITHOUT_IREES_LINKING = "--iree-hal-link-executables=false"
# By the size of the code and not by this machine's cores, so that every machine makes the same module.
_OPS_IN_A_PAIR, _MAX_PAIRS = 40_000, 4
_LINK = "iree-llvmcpu-link-executables{target=llvm-cpu}"
_NUMBER = (
    "hal.executable(hal.executable.variant(iree-llvmcpu-assign-constant-ordinals,iree-llvmcpu-assign-import-ordinals))"
)


def link(module: Operation) -> None:
    """Of a module at the phase `executable-targets`."""
    body = module.regions[0].blocks[0]
    executables = [op.operation for op in body.operations if op.operation.name == "hal.executable"]
    groups, name = _balanced(executables), module.attributes.get("sym_name")
    # IREE's pass links all that it finds into one, named after the module. So it is shown one group at a time.
    for executable in executables:
        executable.detach_from_parent()
    libraries = []
    for number, group in enumerate(groups):
        module.attributes["sym_name"] = mlir.StringAttr.get(f"kernels{number}", module.context)
        _put_first(group, body)
        _run(_LINK, module)
        libraries += [op.operation.detach_from_parent() for op in list(body) if op.operation.name == "hal.executable"]
    _put_first(libraries, body)
    del module.attributes["sym_name"]
    if name is not None:
        module.attributes["sym_name"] = name
    _run(_NUMBER, module)


def _balanced(executables: list[Operation]) -> list[list[Operation]]:
    """Largest first, each into the group that has the least."""
    sizes = {executable: _op_count(executable) for executable in executables}
    count = min(len(sizes), 2 * min(_MAX_PAIRS, 1 + sum(sizes.values()) // _OPS_IN_A_PAIR))
    groups: list[list[Operation]] = [[] for _ in range(count)]
    for executable in sorted(sizes, key=sizes.__getitem__, reverse=True):
        min(groups, key=lambda group: sum(map(sizes.__getitem__, group))).append(executable)
    return groups


def _op_count(op: Operation) -> int:
    blocks = [block for region in op.regions for block in region.blocks]
    if op.name == "llvm.func":
        return sum(len(block.operations) for block in blocks)
    return sum(_op_count(inner.operation) for block in blocks for inner in block.operations)


def _put_first(ops: list[Operation], body: mlir.Block) -> None:
    place = mlir.InsertionPoint.at_block_begin(body)
    for op in ops:
        place.insert(op)


def _run(pipeline: str, module: Operation) -> None:
    passes = passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context)
    passes.enable_verifier(False)  # Dispatches refer to the executables that are set aside.
    passes.run(module)
