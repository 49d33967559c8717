"""Stops IREE at the phases where workarounds mend its shaders, commands, allocations or branches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from iree_fusion_ext.compiler import flags, pending, phases, requirements
from iree_fusion_ext.compiler.inspection import top_level
from iree_fusion_ext.compiler.iree import iree_compile
from iree_fusion_ext.compiler.kernel_files import is_our_kernel
from iree_fusion_ext.compiler.options import Options
from iree_fusion_ext.compiler.report import Report
from iree_fusion_ext.compiler.source import Source
from iree_fusion_ext.compiler.targets import Target
from iree_fusion_ext.engine.legalization import Legalization
from iree_fusion_ext.ir import graph, strings
from iree_fusion_ext.ir import module as modules
from iree_fusion_ext.ir.bindings import Module
from iree_fusion_ext.runtime.requirements import REQUIREMENTS, Requirements
from iree_fusion_ext.workarounds import branches, commands, shaders, workspaces

PHASE_OF = {pending.SHADER_STAGE: "executable-targets", pending.COMMAND_STAGE: "hal", pending.BRANCH_STAGE: "vm"}


def needed_by(module: Module, target: Target) -> list[str]:
    """The stages at which IREE must stop for a workaround."""
    needs = {
        pending.SHADER_STAGE: target.family == "vulkan" and _may_reload_a_store(module),
        pending.COMMAND_STAGE: _needs_command_stage(module, target),
        pending.BRANCH_STAGE: _has_branches(module),
    }
    return [stage for stage, is_needed in needs.items() if is_needed]


def _has_branches(module: Module) -> bool:
    on_the_host = (op for op in modules.all_ops(module) if not op.parent.name.startswith("linalg."))
    return any(op.name in graph.CONTROL_FLOW or len(op.successors) for op in on_the_host)


def leaves_ops_to_iree(module: Module) -> bool:
    names = {op.name for op in modules.all_ops(module)} - {"linalg.fill", "linalg.yield"}
    return any(name.startswith(("linalg.", "iree_linalg_ext.", "flow.executable", "hal.executable")) for name in names)


def _may_reload_a_store(module: Module) -> bool:
    """Our generated kernels keep their sums in registers, and never do."""
    return leaves_ops_to_iree(module) or not all(map(is_our_kernel, top_level(module, "stream.executable")))


def _needs_command_stage(module: Module, target: Target) -> bool:
    """Whether a dispatch may be empty, or be given more than Vulkan's descriptors hold, or a CPU's pool too small."""
    if target.family == "cpu":
        return workspaces.may_outgrow_the_pool(module)
    if target.family not in ("vulkan", "cuda", "rocm"):
        return False
    size = requirements.most_bytes(module)
    if size is None or any(0 in kind.shape for kind in requirements.tensor_types(module)):
        return True
    # Tensors that share a buffer are padded.
    return target.family == "vulkan" and 2 * size > requirements.buffer_limit(module, target)


@dataclass(frozen=True)
class Pauses:
    stages: Sequence[str]
    folder: Path
    options: Options
    report: Report

    def mended(self, source: Source) -> Source:
        """The module at the phase of the last stage."""
        match self.stages[-1], self.options.resolved_target.family:
            case pending.SHADER_STAGE, _:
                mend = shaders.make_updated_buffers_volatile
            case pending.BRANCH_STAGE, _:
                mend = branches.widen_branch_arguments
            case _, "vulkan":
                return self._with_vulkan_commands(source)
            case _, family:
                mend = workspaces.keep_workspaces if family == "cpu" else commands.skip_empty_launches
        return self._changed(self._at_the_last_stage(source), mend)

    def _with_vulkan_commands(self, source: Source) -> Source:
        if commands.BY_ADDRESS not in self.options.flags:
            limit = _buffer_limit(module := self._at_the_last_stage(source))
            if commands.fits_descriptors(module, limit):
                return self._changed(module, commands.check_buffer_ranges(limit), commands.bind_no_empty_buffers)
            del module
        by_address = self._changed(modules.parse_file(source.path, modules.new_context()), commands.address_buffers)
        return self._changed(self._at_the_last_stage(by_address), commands.bind_no_empty_buffers)

    def _at_the_last_stage(self, source: Source) -> Module:
        """Mended at each earlier one."""
        (*earlier, last), options = self.stages, self.options
        if earlier:
            source = replace(self, stages=earlier).mended(source)
            options = replace(options, flags=resuming(options.flags, earlier[-1]))
        path = self.folder / f"{PHASE_OF[last]}.mlirbc"
        iree_compile(source, path, phases.flags_until(PHASE_OF[last], options), timeout=options.timeout)
        return modules.parse_file(path, modules.new_context())

    def _changed(self, module: Module, *changes: Legalization) -> Source:
        driver = self.options.driver(self.options.resolved_target.costs)
        driver.legalize(module, changes)
        self.report.decisions = list(dict.fromkeys([*self.report.decisions, *driver.log.decisions]))
        modules.write(module, path := self.folder / f"{changes[0].code}.mlirbc", bytecode=True)
        return Source(path)


def resuming(given: Sequence[str], stage: str) -> list[str]:
    return [*flags.without(given, "compile-from"), f"--compile-from={PHASE_OF[stage]}"]


def _buffer_limit(module: Module) -> int:
    """As the module's requirements have it, since the target's description is gone by now."""
    reflections = (op.attributes.get("iree.reflection") for op in top_level(module, "util.func"))
    texts = (
        strings.first_in(reflection[REQUIREMENTS])
        for reflection in reflections
        if reflection and REQUIREMENTS in reflection
    )
    return Requirements.from_json(next(texts, "{}")).buffer_bytes
