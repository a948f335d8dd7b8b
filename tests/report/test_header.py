"""--header compiles, and its figures are those of the file that is written."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from npu_alloc import Options, compile_model, plan
from npu_alloc.support.sizes import round_up
from tests.support.models import detector
from tests.support.names import AWKWARD, awkward_model
from tests.support.runtime import allocates
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tflite_frontend.model.offline_plan import read_offline_plan

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wundef", "-Wconversion", "-Werror")
PROGRAM = r"""
#include <stdio.h>
#include "my-net.h"
#include "my-net.h"
static unsigned char arena[MY_NET_ARENA_BYTES_ESTIMATE];
#ifdef __cplusplus
struct Resolver {
  void AddQuantize() { printf("QUANTIZE "); }
  void AddEthosU() { printf("ethos-u "); }
};
#endif
int main(void) {
#ifdef __cplusplus
  Resolver resolver;
  MY_NET_REGISTER_OPERATORS(resolver);
#else
  printf("%s %s ", MY_NET_OPERATOR_0, MY_NET_OPERATOR_1);
#endif
  fwrite(MY_NET_INPUT_0_NAME, 1, sizeof MY_NET_INPUT_0_NAME - 1, stdout);
  return arena[MY_NET_OUTPUT_0_OFFSET] + MY_NET_OPERATOR_COUNT - 2;
}
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(path):
    found = re.findall(r"^#define M_(\w+) (\d+)u?\b", Path(path).read_text(), re.MULTILINE)
    return {name: int(value) for name, value in found}


@pytest.mark.parametrize(
    "compiler",
    ["cc -xc -std=c99", "cc -xc -std=c17", "c++ -xc++ -std=c++11", "c++ -xc++ -std=c++20"],
)
def test_it_compiles_without_a_warning_whatever_the_names(cli, save, compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"there is no {compiler.split()[0]}")
    model = save(awkward_model(floats=True), "a#b é.tflite")
    assert cli(model, "--header", "my-net.h")[0] == 0
    Path("main.c").write_text(PROGRAM)
    subprocess.run([*compiler.split(), *STRICT, "main.c", "-o", "main"], check=True)
    assert subprocess.check_output(["./main"]).decode() == f"QUANTIZE ethos-u {AWKWARD}image"


@pytest.mark.parametrize(
    ("flags", "alignment"),
    [([], 32), (["--cpu-tensor-alignment=128"], 128), (["--accelerator-config=ethos-u65-256"], 32)],
)
def test_it_agrees_with_the_written_model(verified, cli, save, flags, alignment):
    model = save(detector(floats=True))
    assert cli(model, *flags, "--header", "m.h")[0] == cli(model, *flags, "-o", "out")[0] == 0
    header, written = numbers("m.h"), read_model(Path("out").read_bytes())
    (graph,), offsets, memory = written.subgraphs, read_offline_plan(written), plan("out").memory
    for role, (index,) in (("INPUT", graph.inputs), ("OUTPUT", graph.outputs)):
        assert header[f"{role}_0_OFFSET"] == offsets[index]
        assert header[f"{role}_0_BYTES"] == graph.tensors[index].size_bytes
    used = {name: use.used for area in memory.values() for name, use in area.types.items()}
    assert header["ARENA_PLANNED_BYTES"] == used["Scratch"]
    assert header["CACHE_BYTES"] == round_up(used.get("Scratch_fast", 0), 32)
    assert header["ARENA_ALIGNMENT"] == alignment
    assert cli("out", *flags, "--header", "m.h")[0] == 0 and numbers("m.h") == header


@pytest.mark.parametrize(("accelerator", "alignment"), [("ethos-u55-128", 32), ("cpu", 16)])
def test_with_an_npu_everything_starts_on_a_cache_line(verified, cli, save, accelerator, alignment):
    flags = "--accelerator-config", accelerator, "--header", "m.h", "--c-array", "m.c"
    assert cli(save(detector()), *flags)[0] == 0
    assert {numbers("m.h")[f"{what}_ALIGNMENT"] for what in ("MODEL", "ARENA", "CACHE")} == {
        alignment
    }
    stated = re.findall(r"(?:lignas|aligned)\((\d+)\)", Path("m.c").read_text())
    assert stated == [str(alignment)] * 3
    assert ("ethosu_invalidate_dcache" in Path("m.h").read_text()) == (accelerator != "cpu")


def test_a_further_bank_starts_on_a_cache_line(cli, save):
    Path("board.toml").write_text('[memory.A]\nrole = "arena"\n[memory.B]\nsize = "64KiB"\n')
    assert cli(save(detector()), "--constraints", "board.toml", "--header", "m.h")[0] == 0
    assert numbers("m.h")["MEMORY_B_ALIGNMENT"] == 32


def test_a_dedicated_cache_shares_no_line_with_its_neighbour(cli, save):
    g = GraphBuilder()
    model = save(g.model(g.softmax(g.input((1, 16)))))
    flags = "--accelerator-config", "ethos-u65-256", "--arena-cache-size", "112"
    assert cli(model, *flags, "--header", "m.h", "--json", "r.json")[0] == 0
    used = json.loads(Path("r.json").read_text())["memory"]["Sram"]["used"]
    assert (used, numbers("m.h")["CACHE_BYTES"]) == (112, 128)


def test_an_operator_with_no_kernel_is_counted_and_left_to_the_user(cli, save):
    g = GraphBuilder()
    x = g.apply("FLOOR_DIV", *[g.apply("Mine*/", g.input((4,), DataType.INT32))] * 2)
    assert cli(save(g.model(x)), "--header", "m.h")[0] == 0
    text = Path("m.h").read_text()
    assert numbers("m.h")["OPERATOR_COUNT"] == text.count("register your own") == 2
    assert '"Mine\\052/" /* TFLite Micro has no kernel' in text and ".Add" not in text


def test_the_runtime_can_do_with_the_estimate(verified, tflite_micro, real_model):
    """The wheel has no NPU, so every operator stays on the CPU, where it needs the most."""
    model = read_model(real_model.read_bytes())
    kinds = {op.kind for graph in model.subgraphs for op in graph.operators}
    if "CUSTOM" in kinds:
        pytest.skip("the estimate leaves out what a custom operator keeps")
    result = plan(model, options=Options(ignore_ops=kinds))
    if result.warnings:
        pytest.skip("TFLite Micro lacks one of its kernels")
    data, planned = compile_model(result).data, result.memory["Sram"].used
    assert allocates(data, planned + result.runtime_bytes)
    assert not allocates(data, planned)
