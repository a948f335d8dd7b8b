"""This module finds the two tensors of each feed, and checks that one can stand for the other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tflite_frontend.model.graph import Tensor

from ...constraints.resolution import model_called
from ...constraints.resolved import contradiction
from ...constraints.selection import Catalogue
from ...constraints.statements import INPUT, OUTPUT, Feed
from ...records.plan import Plan
from ...records.shared import ResolvedFeed
from ...support.errors import InputError, match_choice, with_location
from ...support.text import described


def links_of(feeds: Sequence[Feed], catalogues: Sequence[Catalogue]) -> tuple[ResolvedFeed, ...]:
    links: dict[tuple[int, int], ResolvedFeed] = {}
    for feed in feeds:
        link = _link(feed, catalogues)
        for other in links.values():
            is_alike = (other.source, other.output) == (link.source, link.output)
            if is_alike and other.target == link.target and other.input != link.input:
                raise contradiction(
                    f"{other.origin} feeds one input of {catalogues[link.target].name}",
                    f"{link.origin} feeds another from the same bytes, which the two cannot share",
                )
        other = links.setdefault((link.target, link.input), link)
        if (other.source, other.output) != (link.source, link.output):
            name = catalogues[link.target].candidates[link.input].info.name
            raise contradiction(
                f"{other.origin} feeds {name!r} from one output", f"{link.origin} from another"
            )
    return tuple(links.values())


def common_inputs(alone: Sequence[Plan], links: Sequence[ResolvedFeed]) -> tuple[ResolvedFeed, ...]:
    """Make feeds of inputs that rules pin to one place and preserve, as a camera's frame is."""
    fed = {(link.target, link.input) for link in links}
    sharers = defaultdict(list)
    for number, plan in enumerate(alone):
        graph, rules = plan.model.subgraphs[0], plan.constraints.tensor_rules
        pins = {one.tensor: one.rule for one in rules if one.rule.pin is not None}
        for index in (i for i in graph.inputs if i in pins and (number, i) not in fed):
            tensor = graph.tensors[index]
            key = plan.placement.find(index), tensor.dtype, tensor.elements
            sharers[key].append((number, index, pins[index].origin))
    return tuple(
        ResolvedFeed(group[0][0], group[0][1], *other)
        for group in sharers.values()
        if any(index in alone[number].constraints.preserved for number, index, _ in group)
        for other in group[1:]
    )


def _link(feed: Feed, catalogues: Sequence[Catalogue]) -> ResolvedFeed:
    source = model_called(feed.from_model, catalogues, feed.origin)
    target = model_called(feed.to_model, catalogues, feed.origin)
    if source >= target:
        raise InputError(
            f"{feed.origin}: {catalogues[source].name} does not run before "
            f"{catalogues[target].name}. Give the models in the order in which they run."
        )
    output = _end(feed, catalogues[source], OUTPUT, feed.output)
    given = _end(feed, catalogues[target], INPUT, feed.input)
    made = catalogues[source].model.subgraphs[0].tensors[output]
    taken = catalogues[target].model.subgraphs[0].tensors[given]
    is_same_size = made.dtype is taken.dtype and made.elements == taken.elements
    if not is_same_size or _scaling(made) != _scaling(taken):
        raise InputError(
            f"{feed.origin}: {made.name!r} is {described(made)}{_scaling(made)}, but "
            f"{taken.name!r} is {described(taken)}{_scaling(taken)}, so the same bytes cannot be "
            "both. Export them alike, or convert the values in the application."
        )
    return ResolvedFeed(source, output, target, given, feed.origin)


def _end(feed: Feed, catalogue: Catalogue, role: str, name: str | None) -> int:
    ends = {c.info.name: c.id for c in catalogue.candidates.values() if role in c.info.roles}
    if name is None and len(ends) == 1:
        return next(iter(ends.values()))
    if name is None:
        raise InputError(
            f"{feed.origin}: {catalogue.name} has {len(ends)} {role}s. "
            f"Say which is meant, with {role} = {next(iter(ends), 'NAME')!r} or another."
        )
    with with_location(feed.origin):
        return ends[match_choice(name, ends, role)]


def _scaling(tensor: Tensor) -> str:
    found = tensor.quantization
    if not found or not found.scales:
        return ""
    scales, zeros = (
        ", ".join(f"{n:.9g}" for n in each) for each in (found.scales, found.zero_points)
    )
    return f" with scale {scales} and zero point {zeros}"
