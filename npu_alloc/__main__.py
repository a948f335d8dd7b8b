"""This module runs the command for `python -m npu_alloc`."""

import sys

try:
    from .cli import main

    sys.exit(main())
except KeyboardInterrupt:  # It came while the command was being loaded.
    sys.exit(130)
