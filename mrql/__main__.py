import sys

from mrql.cli import main

sys.exit(main())
