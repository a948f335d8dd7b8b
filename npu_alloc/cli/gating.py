"""This module applies --baseline, --tolerance and --update-baseline to a run's models."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace

from ..gate.baseline import read_baseline
from ..gate.growth import OtherSettings, compare
from ..gate.tolerance import parse_tolerance
from ..records.findings import Comparison
from ..records.plan import Plan


class Gate:
    def __init__(self, args: argparse.Namespace) -> None:
        """Read the baseline, so that a bad one is refused before any planning."""
        self._tolerance = parse_tolerance(args.tolerance)
        self._refreshes = args.update_baseline
        self._baseline = baseline = read_baseline(args.baseline, may_be_new=self._refreshes)
        keys = (baseline.keys_of if self._refreshes else baseline.required_keys)(args.models)
        self._keys = dict(zip(args.models, keys, strict=True))

    def compare(self, plan: Plan) -> Comparison | None:
        """Compare a plan with its entry. When the baseline is being updated, nothing fails."""
        key = self._keys[plan.model_path]
        if key is None:
            return None
        try:
            comparison = compare(plan, self._baseline, key, self._tolerance)
        except OtherSettings as error:
            if not self._refreshes:
                raise
            comparison = Comparison((), (), (), (f"{error.difference}.",), ())
        return replace(comparison, excesses=(), is_refresh=True) if self._refreshes else comparison

    def refreshed(self, plans: Sequence[Plan]) -> bytes:
        return self._baseline.refreshed(plans)

    def others(self) -> list[str]:
        """List the baseline's models that the run does not name."""
        return sorted(self._baseline.entries.keys() - self._keys.values() - {""})
