"""`python -m eqdisc` is the `eqdisc` command."""

import sys

from eqdisc.cli import main

sys.exit(main())
