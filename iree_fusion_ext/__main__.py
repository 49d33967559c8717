"""Runs the command line, as `python -m iree_fusion_ext`."""

import sys

from iree_fusion_ext.cli.main import main

sys.exit(main())
