import sys

from cbmlib.kit.cli.arguments import main

sys.exit(main())
