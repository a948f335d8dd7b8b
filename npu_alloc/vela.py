"""This module is `npu-alloc-vela`: our compiler, with the defaults, files and printout of Vela.

Like the `cli` package, it imports nothing slow before Ctrl-C is taken over.
"""

from .cli import start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def main(argv: "Sequence[str] | None" = None) -> int:
    """Run a command line of Vela's, and return the exit status."""
    return start(argv, "npu_alloc.cli.stand_in")


if __name__ == "__main__":
    raise SystemExit(main())
