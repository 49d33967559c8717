"""Changes that correctness needs, and the order in which they run. No script or flag turns them off.

Most steer the IR around a fault in IREE, which each names. Check them again when IREE's version changes.
"""

from collections.abc import Iterable

from iree_fusion_ext.engine.legalization import Legalization
from iree_fusion_ext.engine.log import Decision
from iree_fusion_ext.rules.legalize import back_ends, control_flow, cropping, front_ends, in_place, look_ups, sizes
from iree_fusion_ext.rules.legalize.constant_nibbles import widen_constant_nibbles
from iree_fusion_ext.rules.legalize.host_casts import truncate_before_casts
from iree_fusion_ext.rules.legalize.host_elements import compute_sizes_on_the_host
from iree_fusion_ext.rules.legalize.transposed_results import store_results_transposed
from iree_fusion_ext.rules.legalize.uniform_terms import hide_uniform_terms

BEFORE_DECLARING = [front_ends.convert_doubles_at_the_boundary]
BEFORE_RULES = [
    front_ends.drop_assertions_in_bodies,
    compute_sizes_on_the_host,
    look_ups.guard_look_ups,
    sizes.check_sizes,
]
AFTER_OPT = [hide_uniform_terms, store_results_transposed]
AFTER_DISPATCH_RULES = [back_ends.repack_in_a_dispatch_of_its_own]
_FLAGS = {
    in_place.keep_reads_before_updates: in_place.IN_ORDER,
    back_ends.record_commands_on_each_call: "--iree-hal-memoization=false",
}


def flags_for(decisions: Iterable[Decision]) -> list[str]:
    """What IREE must be told for the changes that were logged to hold."""
    codes = {each.code for each in decisions}
    return [flag for needs_it, flag in _FLAGS.items() if needs_it.code in codes]


def after_rules(family: str) -> list[Legalization]:
    for_family = {
        "cpu": [back_ends.store_convolutions_whole],
        "vulkan": [back_ends.dispatch_scrambled_broadcasts_alone, back_ends.record_commands_on_each_call],
    }
    return [
        cropping.crop_before_padding,
        truncate_before_casts,
        back_ends.refine_concats,
        widen_constant_nibbles,
        hide_uniform_terms,
        store_results_transposed,
        control_flow.separate_carried_tensors,
        in_place.keep_returned_inputs,
        in_place.separate_results,
        in_place.keep_reads_before_updates,
        control_flow.pin_control_flow,
        back_ends.trim_unread_pixels,
        *for_family.get(family, []),
        *([] if family == "cpu" else [back_ends.read_along_reductions, back_ends.compute_constants_on_the_device]),
    ]
