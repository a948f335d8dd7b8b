"""This module applies --baseline, --tolerance and --update-baseline to a run's models."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import replace

from tflite_frontend import Model

from ..constraints.options import Options
from ..gate.baseline import read_baseline
from ..gate.first_release import options_for
from ..gate.growth import OtherSettings, compare
from ..gate.tolerance import parse_tolerance
from ..records.findings import Comparison
from ..records.plan import Plan
from ..target.description import Target


class Gate:
    def __init__(self, args: argparse.Namespace) -> None:
        """Read the baseline, so that a bad one is refused before any planning."""
        self._tolerance = parse_tolerance(args.tolerance)
        self._refreshes, self._paths = args.update_baseline, args.models
        self._baseline = baseline = read_baseline(args.baseline, may_be_new=self._refreshes)
        keys = (baseline.keys_of if self._refreshes else baseline.nearest_keys)(args.models)
        self._keys = dict(zip(args.models, keys, strict=True))
        self._notes: dict[str, str | None] = {}

    def options_for(
        self, models: Sequence[tuple[str, Model]], target: Target, options: Options
    ) -> Options:
        """Return the options for models that are planned together, or raise if one has no entry."""
        if self._refreshes:
            return options
        first, *_ = [self._baseline.required_key(path, self._paths) for path, _ in models]
        options, note = options_for(self._baseline.snapshot(first), models, target, options)
        self._notes |= {path: note for path, _ in models}
        return options

    def compare(self, plan: Plan) -> Comparison | None:
        """Compare a plan with its entry. When the baseline is being updated, nothing fails."""
        key = self._keys[plan.model_path]
        if key is None:
            return None
        try:
            comparison = compare(plan, self._baseline, key, self._tolerance, not self._refreshes)
        except OtherSettings as error:
            if not self._refreshes:
                raise
            comparison = Comparison((), (), (), (f"{error.difference}.",), ())
        if (note := self._notes.get(plan.model_path)) and not plan.is_precompiled:
            comparison = replace(comparison, notes=(note, *comparison.notes))
        return replace(comparison, excesses=(), is_refresh=True) if self._refreshes else comparison

    def refreshed(self, plans: Sequence[Plan]) -> bytes:
        return self._baseline.refreshed(plans)

    def notes(self) -> list[str]:
        """Name the baseline's entries for which the run has no model."""
        others = ", ".join(sorted(self._baseline.entries.keys() - self._keys.values() - {""}))
        note = (
            f"{self._baseline.name} also holds {others}, which this run was not given, and so "
            "does not gate. Delete the entry of a model that is gone."
        )
        return [note] if others else []
