"""This module writes the C file for --glue, and says what the header declares for it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tflite_frontend.model.glue import BUFFERS, FORMAT
from tflite_frontend.model.graph import BANDS

from ..records.plan import Plan
from ..support.version import VERSION
from .interface import streaming_of

KERNELS = {BANDS: "bands_kernel", BUFFERS: "buffers_kernel"}
"""Each operator's registration has this name, after the prefix."""
_FUNCTIONS = {
    BANDS: """\
/* You define this. Have `rows` rows of the input, from `first_row` on, written at `address`. They
 * may go on arriving after you return, but those of all earlier calls must be in place by then.
 * With a data cache, clean those bytes before a DMA, and let the CPU write them only in here.
 * A frame's last call asks for 0 rows. Return 0, or anything else to make Invoke() fail. */
int {}_fill_rows(void *address, int first_row, int rows);""",
    BUFFERS: """\
/* You define this. Return the address of the external tensor with that BUFFER number, on a
 * multiple of MODEL_ALIGNMENT and with its PADDING after it, so that it shares no line of a cache.
 * AllocateTensors() asks, and so does each Invoke() as it starts. */
void *{}_buffer(int number);""",
}


def glue_source(plans: Sequence[Plan], operators: Collection[str], prefix: str) -> str:
    """Return the kernels for those of the operators that need one. `prefix` is the header's."""
    from string import Template

    common, *sections = Path(__file__).with_name("glue.c.in").read_text("utf-8").split("//== ")
    kernels = (section.partition("\n") for section in sections)
    wanted = [text for name, _, text in kernels if name in operators]
    if not wanted:
        return f"/* The model needs no glue. */\ntypedef int {prefix.lower()}_no_glue;\n"
    streaming = streaming_of(plans[0])
    row_bytes = streaming.row_bytes if streaming else 0
    values = {"version": VERSION, "format": FORMAT, "row_bytes": row_bytes}
    values |= {"alignment": plans[0].target.alignment, "PREFIX": prefix}
    return Template(common + "".join(wanted)).substitute(values, prefix=prefix.lower())


def declarations(operators: Collection[str], prefix: str) -> Iterator[str]:
    if wanted := [name for name in KERNELS if name in operators]:
        yield from ("", "#ifdef __cplusplus", 'extern "C" {', "#endif")
        yield from (_FUNCTIONS[name].format(prefix.lower()) for name in wanted)
        yield "/* The file that --glue writes defines the rest. */"
        for name in wanted:
            yield f"extern const struct TFLMRegistration {prefix.lower()}_{KERNELS[name]};"
        yield from ("#ifdef __cplusplus", "}", "#endif")
