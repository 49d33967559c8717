"""`hoist-layouts`: convolutions become channels-last, and the transposes that this leaves sink until they cancel."""

from iree_fusion_ext.rules.layouts import channels_last, sink_transposes

__all__ = ["channels_last", "sink_transposes"]
