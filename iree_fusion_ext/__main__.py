import sys

from iree_fusion_ext.cli.main import main

sys.exit(main())
