"""Ways around faults in IREE, in the order in which they run. No script or flag turns them off.

Each has a test that stock IREE still has the fault, and goes once that is fixed.
"""

from iree_fusion_ext.engine.legalization import Legalization
from iree_fusion_ext.workarounds import bindings, code_generation, control_flow, importers, in_place, shared_tensors
from iree_fusion_ext.workarounds.commands import record_commands_on_each_call
from iree_fusion_ext.workarounds.constant_kernels import compute_constants_on_the_device
from iree_fusion_ext.workarounds.constant_nibbles import widen_constant_nibbles
from iree_fusion_ext.workarounds.constant_products import hoist_constant_products
from iree_fusion_ext.workarounds.cropping import crop_before_padding
from iree_fusion_ext.workarounds.double_functions import expand_functions_of_doubles
from iree_fusion_ext.workarounds.double_softmax import decompose_softmax_of_doubles
from iree_fusion_ext.workarounds.doubles_as_words import cast_doubles_as_words
from iree_fusion_ext.workarounds.empty_loops import drop_empty_loops
from iree_fusion_ext.workarounds.extremes import keep_nans_in_extremes
from iree_fusion_ext.workarounds.host_casts import truncate_before_casts
from iree_fusion_ext.workarounds.host_doubles import expand_casts_of_host_doubles
from iree_fusion_ext.workarounds.host_integers import widen_narrow_integers_on_the_host
from iree_fusion_ext.workarounds.incidental_doubles import keep_doubles_on_the_host, narrow_incidental_doubles
from iree_fusion_ext.workarounds.matrix_instructions import (
    order_filters_like_images,
    take_rows_from_the_left,
    widen_unsigned_bytes,
)
from iree_fusion_ext.workarounds.scalar_doubles import keep_doubles_scalar
from iree_fusion_ext.workarounds.stored_inputs import update_inputs_where_they_lie
from iree_fusion_ext.workarounds.subgroups import drop_subgroup_operations
from iree_fusion_ext.workarounds.transposed_results import store_results_transposed
from iree_fusion_ext.workarounds.uniform_terms import hide_uniform_terms

BEFORE_DECLARING = [importers.convert_doubles_at_the_boundary, drop_subgroup_operations]
BEFORE_CHECKS = [importers.drop_assertions_in_bodies]
BEFORE_RULES = [
    drop_empty_loops,
    bindings.split_ops_of_many_inputs,
    narrow_incidental_doubles,
    cast_doubles_as_words,
    keep_doubles_on_the_host,
    widen_narrow_integers_on_the_host,
]
# No rule would recognize a function once it is expanded.
EXPANSIONS = [decompose_softmax_of_doubles, expand_functions_of_doubles, expand_casts_of_host_doubles]
AFTER_OPT = [
    drop_empty_loops,
    code_generation.add_sliced_inits_afterwards,
    code_generation.store_scattered_inits,
    shared_tensors.copy_before_updates,
    widen_constant_nibbles,
    hide_uniform_terms,
    store_results_transposed,
    code_generation.trim_unread_pixels,
]
AFTER_DISPATCH_RULES = [code_generation.repack_in_a_dispatch_of_its_own]
FLAGS = [
    workaround.flag
    for workaround in (in_place.keep_reads_before_updates, record_commands_on_each_call)
    if workaround.flag
]

_ON_GPUS = [code_generation.read_along_reductions, compute_constants_on_the_device]
_OF_FAMILY = {
    "cpu": [code_generation.store_convolutions_whole],
    "vulkan": [
        code_generation.dispatch_scrambled_broadcasts_alone,
        code_generation.extend_signs_by_hand,
        record_commands_on_each_call,
        *_ON_GPUS,
    ],
}


def of_device(target: str) -> list[Legalization]:
    """These come last, after `opt` too, since nothing else would recognize what they leave."""
    products = [code_generation.add_inits_of_products_afterwards, order_filters_like_images]
    if target.startswith("rocm"):
        return [*products, widen_unsigned_bytes, keep_nans_in_extremes, keep_doubles_scalar]
    if target.startswith("cuda"):
        # The name has no architecture if IREE's own flags choose it.
        drops_nans = target in ("cuda", "cuda:sm_60", "cuda:sm_70", "cuda:sm_75")
        return [*products, take_rows_from_the_left, *[keep_nans_in_extremes] * drops_nans]
    return [] if target.startswith("cpu") else [order_filters_like_images]


def after_rules(family: str) -> list[Legalization]:
    return [
        code_generation.add_sliced_inits_afterwards,
        code_generation.store_scattered_inits,
        update_inputs_where_they_lie,
        shared_tensors.compute_updated_tensors_once,
        shared_tensors.keep_shared_tensors_intact,
        *EXPANSIONS,
        hoist_constant_products,
        crop_before_padding,
        truncate_before_casts,
        code_generation.refine_concats,
        widen_constant_nibbles,
        hide_uniform_terms,
        store_results_transposed,
        control_flow.separate_carried_tensors,
        in_place.separate_results,
        in_place.keep_reads_before_updates,
        control_flow.pin_control_flow,
        code_generation.trim_unread_pixels,
        code_generation.store_before_strided_slices,
        bindings.split_ops_of_many_inputs,
        bindings.cut_chains_of_many_inputs,
        *_OF_FAMILY.get(family, _ON_GPUS),
    ]
