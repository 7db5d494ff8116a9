"""``python -m xgb_magics``."""

from .cli import main

raise SystemExit(main())
