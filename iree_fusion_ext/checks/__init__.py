"""The checks that fail a call whose inputs would make it read or write outside a tensor."""

from iree_fusion_ext.checks.look_ups import guard_look_ups
from iree_fusion_ext.checks.sizes import check_sizes

ALL = [guard_look_ups, check_sizes]
