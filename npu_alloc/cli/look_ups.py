"""This module answers the flags that need no model."""

from __future__ import annotations

import argparse
import json

from ..report.as_json import json_schema
from ..report.supported_ops import supported_ops
from ..support.files import write_files
from ..support.text import printable
from ..target.builtin_config import BUILTIN_PATH
from ..target.ini import Configuration
from .console import show

_SUPPORTED_OPS = "SUPPORTED_OPS.md"


def look_up(args: argparse.Namespace) -> None:
    if args.print_schema:
        show(json.dumps(json_schema(), indent=2) + "\n")
    if args.list_config_files:
        show(f"Available config files:\n{BUILTIN_PATH}\n")
    if args.list_configs is not None:
        titles = Configuration([args.list_configs]).titles
        lines = [f"Configurations defined in {args.list_configs}:", *(f"   {t}" for t in titles)]
        show("".join(f"{printable(line)}\n" for line in lines))
    if args.supported_ops_report:
        write_files({_SUPPORTED_OPS: supported_ops().encode()})
        show(f"Wrote {_SUPPORTED_OPS}\n")
