"""`python -m npu_alloc`."""

import sys

from .cli import main

sys.exit(main())
