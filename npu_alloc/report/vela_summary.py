"""This module prints the summary of `npu-alloc-vela`, in the lines that scripts parse from Vela."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..records.plan import CompiledModel, Plan
from ..support.text import printable, wrapped
from .tradeoff import time_scope
from .vela_csv import AREAS, velas_figures

_MIB = 1 << 20
_VALUE_ENDS = 53  # Most figures end in this column.


def velas_summary(compiled: CompiledModel, shows_cycles: bool) -> str:
    plan = compiled.plan
    figures = velas_figures(compiled, plan.model_name.rpartition(".")[0] or plan.model_name)
    lines = ["", *_resources(plan, figures), "", *_traffic(figures)]
    lines.append(_line("Neural network macs", figures["nn_macs"], "MACs/batch"))
    if shows_cycles:
        milliseconds, rate = 1000 * figures["inference_time"], figures["inferences_per_second"]
        lines += [
            "",
            _line("Network Tops/s", figures["nn_tops"], "Tops/s"),
            "",
            _line("NPU cycles", figures["cycles_npu"], "cycles/batch"),
            *(
                _line(f"{title} Access cycles", figures[f"cycles_{key}_access"], "cycles/batch")
                for key, title in AREAS.values()
            ),
            _line("Total cycles", figures["cycles_total"], "cycles/batch"),
            "",
            f"Batch Inference time {milliseconds:20.2f} ms, {rate:7.2f} inferences/s "
            "(batch size 1)",
        ]
    origin = f"Compiled by npu-alloc. Bandwidths and times are estimates. {time_scope(plan)}"
    for text in (origin, *(f"Note: {note}" for note in plan.notes)):
        lines += ["", *wrapped(text)]
    return "".join(f"{printable(line)}\n" for line in lines)


def _resources(plan: Plan, figures: Mapping[str, Any]) -> Iterator[str]:
    yield f"Network summary for {figures['network']}"
    yield _line("Accelerator configuration", figures["accelerator_configuration"])
    yield _line("System configuration", figures["system_config"])
    yield _line("Memory mode", figures["memory_mode"])
    yield _line("Accelerator clock", int(figures["core_clock"] / 1e6), "MHz")
    for key, title in AREAS.values():
        if figures[f"{key}_total_bytes"]:
            yield _line(f"Design peak {title} bandwidth", figures[f"{key}_bandwidth"], "GB/s")
    yield ""
    for key, title in AREAS.values():
        if figures[f"{key}_memory_used"]:
            yield _line(f"Total {title} used", figures[f"{key}_memory_used"], "KiB")
    yield ""
    total = max(sum(plan.operators.values()), 1)
    for engine in ("cpu", "npu"):
        count = plan.operators[engine]
        yield f"{engine.upper()} operators = {count} ({count / total:4.1%})"


def _traffic(figures: Mapping[str, Any]) -> Iterator[str]:
    for key, title in (names for names in AREAS.values() if figures[f"{names[0]}_total_bytes"]):
        total = figures[f"{key}_total_bytes"] / _MIB
        weights = figures[f"{key}_weight_read_bytes"] + figures[f"{key}_weight_write_bytes"]
        rate = total * figures["inferences_per_second"] / 1000
        yield _line(f"Average {title} bandwidth", rate, "GB/s")
        for kind, size in (
            ("Input", figures[f"{key}_feature_map_read_bytes"] / _MIB),
            ("Weight", weights / _MIB),
            ("Output", figures[f"{key}_feature_map_write_bytes"] / _MIB),
            ("Total", total),
        ):
            yield _line(f"{kind:7} {title} bandwidth", size, "MB/batch")
        each = f"Total   {f'{title} bandwidth':25} per input"
        yield _line(each, total, "MB/inference (batch size 1)")
        yield ""


def _line(label: str, value: object, unit: str = "") -> str:
    if isinstance(value, str):
        return f"{label:32} {value:>20}"
    text = f"{value:.2f}" if isinstance(value, float) else str(value)
    return f"{label} {text:>{max(_VALUE_ENDS - len(label) - 1, 0)}} {unit}"
