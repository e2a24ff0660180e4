import sys

from guardbus.cli import main

sys.exit(main())
