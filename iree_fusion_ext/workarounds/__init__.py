"""Ways around faults in IREE. Each has a test that stock IREE still has the fault, and goes once that is fixed."""

from iree_fusion_ext.workarounds.double_functions import expand_functions_of_doubles
from iree_fusion_ext.workarounds.double_softmax import decompose_softmax_of_doubles
from iree_fusion_ext.workarounds.doubles_as_words import cast_doubles_as_words
from iree_fusion_ext.workarounds.host_doubles import expand_casts_of_host_doubles
from iree_fusion_ext.workarounds.host_integers import widen_narrow_integers_on_the_host
from iree_fusion_ext.workarounds.incidental_doubles import keep_doubles_on_the_host, narrow_incidental_doubles

BEFORE_RULES = [
    narrow_incidental_doubles,
    cast_doubles_as_words,
    keep_doubles_on_the_host,
    widen_narrow_integers_on_the_host,
]
# No rule would recognize a function once it is expanded.
AFTER_RULES = [decompose_softmax_of_doubles, expand_functions_of_doubles, expand_casts_of_host_doubles]
ALL = [*BEFORE_RULES, *AFTER_RULES]
