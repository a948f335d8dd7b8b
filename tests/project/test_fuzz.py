"""The fuzzer repeats itself, gets past the readers, and sees each kind of fault."""

import shlex
import sys
from collections import Counter
from contextlib import closing

import pytest

if sys.platform != "linux":
    pytest.skip("the fuzzer needs Linux", allow_module_level=True)
pytest.importorskip("ethosu.vela", reason="Vela is not installed")

from npu_alloc import plan
from npu_alloc.lowering.rules import RULES
from tools.fuzz import seeds, texts, worker
from tools.fuzz.__main__ import main
from tools.fuzz.cases import OUTPUT, READERS, Case, Cases

# A command that does whatever its first argument says, and returns `status`.
_OBEDIENT = f"""
import os, sys, time
from npu_alloc import cli

def obey(arguments):
    scope = {{**globals(), "status": 0, "say": lambda text: print(text, file=sys.stderr)}}
    exec(arguments[0], scope)
    return scope["status"]

cli.main = obey
{worker.START}
"""
_REFUSE = "say('npu-alloc: error: no'); status = 2"


def test_each_kind_of_fault_is_seen(monkeypatch):
    monkeypatch.setattr(worker, "_POLL_SECONDS", 0.05)
    child = "import subprocess; subprocess.run([sys.executable, '-c', 'while True: pass'])"
    expected = [
        ("accepted", "pass"),
        ("accepted", "time.sleep(0.8)"),  # As on a busy machine.
        ("refused", _REFUSE),
        ("traceback", "1 / 0"),
        ("exit 3", "status = 3"),
        ("message", "status = 2"),
        ("message", f"{_REFUSE}; say('and a second line')"),
        ("message", "import warnings; warnings.warn('overflow')"),
        ("message", "os.write(2, b'from native code')"),
        ("output changed", f"open({OUTPUT!r}, 'w').close(); {_REFUSE}"),
        ("unsound output", "pass", _REFUSE),
        ("crash", "os._exit(7)"),
        ("hang", child),
        ("memory", "b'x' * (160 << 20)"),
        ("memory", "bytearray(1 << 40)"),
    ]
    with closing(worker.Worker(0.6, 160 << 20, _OBEDIENT)) as process:
        found = [process.run(Case({}, (code,), tuple(check))) for _, code, *check in expected]
    assert [outcome.kind for outcome in found] == [kind for kind, *_ in expected]
    assert [outcome.is_finding for outcome in found] == [False] * 3 + [True] * 12


def test_a_plan_that_fails_its_check_is_saved_with_the_command_that_repeats_it(tmp_path):
    broken = (
        "from npu_alloc import VerificationError\nfrom npu_alloc.verify.plan import checks\n"
        "def verify(*arguments): raise VerificationError('planted', 'a fault')\n"
        f"checks.replay = verify\n{worker.START}"
    )
    first, second = tmp_path / "first", tmp_path / "second"
    assert main(["--reader", "model", "--count", "8", "--findings", str(first)], broken) == 1
    saved = min(first.iterdir())
    text = (saved / "finding.txt").read_text("utf-8")
    assert text.startswith("exit 3") and "planted: a fault" in text
    (command,) = (line for line in text.splitlines() if line.startswith("python -m tools.fuzz"))
    assert main([*shlex.split(command)[3:], "--findings", str(second)], broken) == 1
    files = [(folder / saved.name / "model.tflite").read_bytes() for folder in (first, second)]
    assert files[0] == files[1]


def test_mutants_get_past_each_reader_and_are_refused_by_it():
    cases = Cases(seed=0)
    with closing(worker.Worker(60, 4 << 30)) as process:
        for reader in READERS:
            kinds = Counter()
            for number in range(100):
                kinds[process.run(cases.case(reader, number)).kind] += 1
                if kinds["accepted"] and kinds["refused"]:
                    break
            assert kinds["accepted"] and kinds["refused"], reader


def test_the_seeds_have_every_operator_that_the_npu_runs():
    common, models = seeds.npu_models(), seeds.npu_models() + seeds.u85_models()
    assert RULES.keys() <= {op.kind for model in models for op in model.subgraphs[0].operators}
    assert not any(plan(model).cpu_operators for model in common)
    assert not any(plan(model, "ethos-u85-256").cpu_operators for model in models)


@pytest.mark.parametrize("reader", ["ini", "constraints", "problem", "baseline"])
def test_the_texts_are_sound_until_they_are_mutated(cli, tmp_path, monkeypatch, reader):
    monkeypatch.chdir(tmp_path)
    for name in ("mutated", "mutated_json"):
        monkeypatch.setattr(texts, name, lambda rng, text: text.encode())
    cases = Cases(0)
    for case in {(c := cases.case(reader, n)).arguments: c for n in range(12)}.values():
        for name, data in case.files.items():
            (tmp_path / name).write_bytes(data)
        assert cli(*case.arguments)[0] == 0
