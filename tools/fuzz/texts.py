"""This module has sound text files of each kind that the command reads, and their mutations."""

from __future__ import annotations

import json
import re
from random import Random
from typing import Any

from .binary import anywhere
from .graphs import edited, integer

INI = """\
; A board.
[System_Config.Board]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
Sram_read_latency=32
Sram_write_latency=32
Sram_max_reads=4
Sram_max_writes=4
Sram_ports_used=1
OffChipFlash_clock_scale=0.125
OffChipFlash_burst_length=128
OffChipFlash_read_latency=64

[Memory_Mode.Base]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0

[Memory_Mode.Board]
inherit=Memory_Mode.Base
arena_cache_size=65536
"""
TOML = """\
format = 1

[memory.SRAM0]
role = "arena"
size = "96KiB"
reserved = [["27K", "28K"]]

[[rule]]
name = "in"
offset = 64
preserve = true

[[rule]]
name = "out"
padding = 64
"""
TOML_WITH_BANKS = f"""{TOML}
[memory.SRAM1]
size = 65536
alignment = 32

[memory.DTCM]
size = "32KiB"
engines = ["CPU"]

[[rule]]
name = "wide"
memory = "SRAM1"
"""
CSV = """\
id,lower,upper,size,alignment,offset,gaps,hint,overlaps,tie,content,blocked
input,0,2,3008,16,,,,,,,
hidden,1,9,4096,16,,3-5@0:64 6-7,0,input@-64:0,,,
scratch,1,2,500,1,8192,,,,,,
output,2,4,3500,16,,,,,,,
twin,5,8,128,16,,,,,output@64,,
table,0,9,64,4,,,,,,1,
copy,0,9,64,4,,,,,,1,
hole,0,1,16,1,9000,,,,,,1
"""

_TOKEN = re.compile(r'"[^"\n]*"|[\w.]+|.', re.DOTALL)
_ODD = (
    *("", "nan", "inf", "-inf", "1e400", "1e-400", "1e300", "0.5", "0x10", "1_0", "4KiB", "9" * 30),
    *("9" * 5000, "٣", "²", "true", '""', '"*"', '"["', "[]", "[[]]", "{}", "[" * 2000, "%(x)s"),
    *(
        "\0",
        "\r",
        "\n ",
        "\u2028",
        "\x1b[2J",
        '"',
        "@",
        "-",
        ";",
        "\t",
        "1979-05-27",
        "x" * 200_000,
    ),
)
_VALUES: tuple[Any, ...] = (None, True, -1, 0, 0.5, 1 << 70, 10**400, float("nan"), "", "a\n\udc80")


def mutated(rng: Random, text: str) -> bytes:
    """Tokens or lines change, and now and then the encoding or mere bytes."""
    if rng.random() < 0.1:
        return anywhere(rng, text.encode())
    for _ in range(rng.choice((1, 1, 2, 3))):
        text = (_line if rng.random() < 0.25 else _token)(rng, text)
    return text.encode(rng.choice(["utf-8"] * 12 + ["utf-8-sig", "utf-16", "utf-16-be"]))


def _line(rng: Random, text: str) -> str:
    lines = text.splitlines(keepends=True)
    return "".join(edited(rng, lines, lambda _: rng.choice(lines), "\n"))


def _token(rng: Random, text: str) -> str:
    tokens = _TOKEN.findall(text) or [""]
    weights = [8 if token[:1].isdigit() else 1 + 2 * (len(token) > 1) for token in tokens]
    (at,) = rng.choices(range(len(tokens)), weights)
    if tokens[at].isascii() and tokens[at].isdigit() and rng.random() < 0.6:
        tokens[at] = str(integer(rng, int(tokens[at][:12])))
    else:
        words = [token for token in tokens if len(token) > 1]
        tokens[at] = rng.choice(rng.choice((_ODD, words or _ODD)))
    return "".join(tokens)


def mutated_json(rng: Random, text: str) -> bytes:
    """Mostly it is still JSON, with one value gone, or of another size or type."""
    if rng.random() < 0.25:
        return mutated(rng, text)
    root = json.loads(text)
    slots: list[tuple[Any, Any]] = []
    parents = [root]
    for parent in parents:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            slots.append((parent, key))
            if isinstance(parent[key], dict | list):
                parents.append(parent[key])
    parent, key = rng.choice(slots)
    if rng.random() < 0.2:
        del parent[key]
    elif isinstance(parent[key], int) and rng.random() < 0.5:
        parent[key] = integer(rng, parent[key])
    else:
        other, name = rng.choice(slots)
        parent[key] = rng.choice((*_VALUES, [], {}, json.loads(json.dumps(other[name]))))
    return json.dumps(root).encode()
