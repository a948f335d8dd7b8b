"""This module proposes changes to the model, from what lies at the peak."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fractions import Fraction

from tflite_frontend.model.graph import DataType, Model, Shape, operator_name
from tflite_frontend.normalise.interface import with_integer_ends

from ..records.placement import Placement
from ..records.plan import Plan
from ..report.entries import largest_first, live_at, peak_step
from ..support.sizes import round_up
from ..support.text import dimensions, shortened, some_of
from ..target.memory import BRICK_CHANNELS, Layout
from . import edits
from .resizing import channel_groups, resized
from .trials import Trial

_WIDTHS = (Fraction(3, 4), Fraction(1, 2), Fraction(1, 4))
_SIDES = (Fraction(7, 8), Fraction(3, 4), Fraction(1, 2))
_LAYERS_TRIED = 3
_SMALLEST_IMAGE = 16
_NAME_WIDTH = 32
_TOPICS = {
    "float_tensors": "quantising",
    "cpu_operator": "replacing the CPU's operators",
    "wide_layer": "narrower layers",
    "padded_channels": "narrower layers",
    "input_size": "a smaller input",
}


Idea = Iterable[Trial]
"""An `Idea` is one change, in trials from the mildest to the harshest."""


class Ideas:
    def __init__(self, plan: Plan, smallest: Placement) -> None:
        self._plan, self._smallest = plan, smallest
        self._model, self._graph = plan.model, plan.model.subgraphs[0]
        live = largest_first(live_at(smallest, peak_step(smallest)))
        owners = (_whole_of(plan, smallest, tensor) for entry in live for tensor in entry.owners)
        self._held = [t for t in dict.fromkeys(owners) if t < len(self._graph.tensors)]
        """These tensors of the main subgraph are live at the peak, the largest first."""
        self._groups = channel_groups(self._graph)
        names = {operator.name for operator in plan.cpu_operators}
        positions = range(len(self._graph.operators))
        self._on_cpu = {at for at in positions if self._title(at) in names}
        self.notes = ["Only the main subgraph was changed."] * (len(plan.model.subgraphs) > 1)

    def __iter__(self) -> Iterator[Idea]:
        """Yield the ideas that apply to most models first, as work may run out."""
        yield from ([trial] for trial in self._quantised())
        if self._plan.fallbacks:
            yield from ([trial] for trial in self._cpu_operators())
        layers = {self._groups[t]: t for t in reversed(self._held) if t in self._groups}
        tried = sorted(layers.values(), key=self._held.index)[:_LAYERS_TRIED]
        yield self._smaller_inputs()
        yield from map(self._narrower, tried)
        if len(set(self._groups.values())) > len(tried[:1]):
            yield self._all_narrower()
        if Layout.NHCWB16 in self._plan.target.layouts:
            yield from map(self._whole_bricks, tried)

    def _quantised(self) -> Iterator[Trial]:
        """Propose to quantise the operators, if --integer-io would leave floats at the peak."""
        graph = self._graph
        integer = with_integer_ends(self._model).subgraphs[0].tensors
        held = (integer[t] for t in self._held)
        if not any(tensor.dtype is DataType.FLOAT32 and tensor.elements for tensor in held):
            return
        numbers: dict[str, list[str]] = {}
        for at, op in enumerate(graph.operators):
            types = (graph.tensors[t].dtype for t in (*op.present_inputs, *op.outputs))
            if DataType.FLOAT32 in types and op.kind not in ("QUANTIZE", "DEQUANTIZE"):
                numbers.setdefault(op.label, []).append(f"#{at}")
        if names := "; ".join(f"{kind} {some_of(own)}" for kind, own in numbers.items()):
            text = f"Quantise the float operators to int8: {names}"
            yield self._trial("float_tensors", text, edits.all_int8(self._model))

    def _cpu_operators(self) -> Iterator[Trial]:
        """Propose to replace the CPU's operators at the peak, each with all that are like it."""
        graph, operators = self._graph, self._graph.operators
        touched = {at: operators[at].present_inputs + operators[at].outputs for at in self._on_cpu}
        near = {at for at, tensors in touched.items() if any(t in self._held for t in tensors)}
        alike: dict[tuple[str, ...], list[edits.Series]] = {}
        for series in edits.cpu_series(graph, self._on_cpu):
            alike.setdefault(tuple(operators[at].label for at in series), []).append(series)
        for group in alike.values():
            group.sort(key=near.isdisjoint)
            is_near = not near.isdisjoint(group[0])
            if is_near and (found := edits.with_stand_ins(self._model, group)):
                text = (
                    f"Replace {', '.join(map(self._title, group[0]))}"
                    f"{f' and {len(group) - 1} more like it' * (len(group) > 1)}, on the CPU, "
                    f"with what the NPU can cascade (planned as {found[1]})"
                )
                yield self._trial("cpu_operator", text, found[0])
        for at in edits.last_operators(graph, sorted(near)):
            if operators[at].kind != "DEQUANTIZE" and len(operators) > 1:
                text = f"Leave {self._title(at)} to the application, whose bytes are not counted"
                yield self._trial("cpu_operator", text, edits.without_last(self._model, [at]))

    def _narrower(self, tensor: int) -> Iterator[Trial]:
        depth = self._graph.tensors[tensor].shape[-1]
        for channels in dict.fromkeys(_share_of_depth(depth, share) for share in _WIDTHS):
            text = f"Narrow {self._layer(tensor)} from {depth} to {channels} channels"
            if channels < depth:
                yield from self._resized(
                    "wide_layer", text, {}, dict.fromkeys(self._groups[tensor], channels)
                )

    def _whole_bricks(self, tensor: int) -> Iterator[Trial]:
        depth = self._graph.tensors[tensor].shape[-1]
        channels, padded = depth - depth % BRICK_CHANNELS, round_up(depth, BRICK_CHANNELS)
        is_padded = self._smallest.schedule.layout(tensor) is Layout.NHCWB16
        text = (
            f"Give {self._layer(tensor)} {channels} channels: the NPU's layout "
            f"{'pads' if is_padded else 'would pad'} its {depth} to {padded}"
        )
        if 0 < channels < depth:
            yield from self._resized(
                "padded_channels", text, {}, dict.fromkeys(self._groups[tensor], channels)
            )

    def _all_narrower(self) -> Iterator[Trial]:
        tensors = self._graph.tensors
        depths = {at: tensors[t].shape[-1] for t, group in self._groups.items() for at in group}
        for share in _WIDTHS:
            channels = {at: _share_of_depth(depth, share) for at, depth in depths.items()}
            text = f"Narrow every layer to about {float(share):.0%} of its channels"
            yield from self._resized("wide_layer", text, {}, channels)

    def _smaller_inputs(self) -> Iterator[Trial]:
        tensors = self._graph.tensors
        images = {
            index: axes for index in self._graph.inputs if (axes := _sides(tensors[index].shape))
        }
        for share in _SIDES if images else ():
            shapes = {
                index: tuple(
                    _share_of_side(n, share) if axis in axes else n
                    for axis, n in enumerate(tensors[index].shape)
                )
                for index, axes in images.items()
            }
            first = next(iter(images))
            text = (
                f"Shrink the {self._listed('input', list(images))} from "
                f"{dimensions(tensors[first].shape)} to {dimensions(shapes[first])}"
            )
            yield from self._resized("input_size", text, shapes, {})

    def _resized(
        self, kind: str, text: str, inputs: dict[int, Shape], channels: dict[int, int]
    ) -> Iterator[Trial]:
        if model := resized(self._model, inputs, channels):
            yield self._trial(kind, text, model)
        else:
            what = "Some smaller inputs" if inputs else "Some narrower layers"
            self.notes.append(f"{what} were not tried, as an operator could not follow the shapes.")

    def _trial(self, kind: str, text: str, model: Model) -> Trial:
        return Trial(kind, _TOPICS[kind], text, model, self._plan.target, self._plan.options)

    def _title(self, position: int) -> str:
        return operator_name(self._graph, 0, position)

    def _layer(self, tensor: int) -> str:
        """Name a tensor's layer by the operator that sets its depth."""
        first, *others = sorted(self._groups[tensor])
        name = self._graph.tensors[self._graph.operators[first].outputs[0]].name
        ties = f" and the {len(others)} tied to it" * bool(others)
        return f"{self._title(first)} '{shortened(name, _NAME_WIDTH)}'{ties}"

    def _listed(self, noun: str, tensors: list[int]) -> str:
        name = shortened(self._graph.tensors[tensors[0]].name, _NAME_WIDTH)
        return f"{noun} '{name}'" + f" and {len(tensors) - 1} more" * (len(tensors) > 1)


def _whole_of(plan: Plan, placement: Placement, tensor: int) -> int:
    """Return the model's own tensor, if `tensor` is some rows of it from a stripe on the CPU."""
    graph, passes = plan.model.subgraphs[0], placement.schedule.program.bodies[0]
    makers = (item for item in passes if item.stock and tensor in item.stock.outputs)
    maker = next(makers, None) if tensor >= len(graph.tensors) else None
    return graph.operators[maker.operators[0]].outputs[0] if maker else tensor


def _share_of_depth(depth: int, share: Fraction) -> int:
    """Take a share of a depth, rounded down to a number that designers use."""
    channels = int(depth * share)
    return max(channels - channels % (8 if depth >= 32 else 4 if depth >= 16 else 1), 1)


def _share_of_side(side: int, share: Fraction) -> int:
    """Take a share of a side, rounded down to suit strides of two: 224 gives 192."""
    unit = 1 << (side // 6).bit_length() - 1
    return int(side * share) // unit * unit


def _sides(shape: Shape) -> tuple[int, ...]:
    """Return the axes of an image's rows and columns, whether channels come first or last."""
    if len(shape) != 4:
        return ()
    axes = (2, 3) if shape[1] <= 4 < min(shape[2:]) else (1, 2)
    return axes if min(shape[axis] for axis in axes) >= _SMALLEST_IMAGE else ()
