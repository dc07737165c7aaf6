"""`python -m hepgamma`."""

import sys

from hepgamma.cli.main import main

sys.exit(main())
