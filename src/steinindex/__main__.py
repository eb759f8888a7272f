"""`python -m steinindex`."""

from steinindex._cli import main

raise SystemExit(main())
