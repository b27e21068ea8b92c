import sys

from offchip.cli import main

sys.exit(main())
