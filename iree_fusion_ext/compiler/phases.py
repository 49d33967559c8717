"""IREE's phases, and the stretch of them that `--compile-from` and `--compile-to` ask for."""

from __future__ import annotations

from dataclasses import dataclass

from iree_fusion_ext.compiler import flags
from iree_fusion_ext.compiler.options import Options

HANDOVER = "preprocessing"
"""By this phase IREE has lowered the input to linalg, inlined its calls and resolved its target."""
_PHASES = (
    *("start", "input", "abi", HANDOVER, "global-optimization", "dispatch-creation", "flow", "stream"),
    *("executable-sources", "executable-configurations", "executable-targets", "hal", "vm", "end"),
)


@dataclass(frozen=True)
class Stretch:
    first: str
    last: str

    @staticmethod
    def of(options: Options) -> Stretch:
        first, last = (flags.values_of(f"compile-{end}", options.flags) for end in ("from", "to"))
        return Stretch(next(iter(first), "start"), next(iter(last), "end"))

    def starts_after(self, phase: str) -> bool:
        """A name that is no phase is left for IREE to refuse."""
        return self.first in _PHASES[_PHASES.index(phase) + 1 :]

    def passes(self, phase: str) -> bool:
        return self.first != phase and not self.starts_after(phase) and not self.ends_before(phase)

    def ends_before(self, phase: str) -> bool:
        return self.last in _PHASES[: _PHASES.index(phase)]


def target_flags(options: Options) -> list[str]:
    # An optimization level strips assertions, and with them the checks of inputs. Only the flag itself may do that.
    has_level = any(flags.name_of(flag).endswith("opt-level") for flag in options.flags)
    return [*options.resolved_target.flags, *(["--iree-opt-strip-assertions=false"] if has_level else [])]


def flags_until(phase: str, options: Options) -> list[str]:
    """Those of the target and of the user, for a run that stops at `phase` and writes bytecode."""
    given = flags.without(options.flags, "compile-to", "output-format")
    given = [flag for flag in given if not flags.has([flag], "emit-mlir-bytecode")]
    return [*flags.merged(target_flags(options), given), f"--compile-to={phase}", "--emit-mlir-bytecode"]
