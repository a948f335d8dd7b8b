"""This script exports PyTorch networks with ExecuTorch, through npu-alloc's hook, to .pte files.

It takes the delegate out of each file and runs it on the simulator. The outputs must equal those of
the TOSA reference model, bit for bit. The table also gives the most steps by which they differ from
the quantised model in PyTorch, which rounds in floating point, and the ratios to what ExecuTorch
gets from Vela. ExecuTorch's own runtime is not run. The exit status is 1 if a network fails.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import npu_alloc.executorch
from npu_alloc.verify.reference.tosa import TOSA_REFERENCE
from tflite_frontend.tosa.loading import load_tosa

from ..tosa.comparing import Figures, by_vela
from .architectures import ARCHITECTURES
from .delegate import Delegate

_RUNS = 3


def export(model: Any, samples: list[Any], folder: Path) -> tuple[Any, list[Any]]:
    """Write model.pte and out.tosa. Return the quantised module, and the scale and zero point of
    its input and of its output."""
    spec = EthosUCompileSpec("ethos-u55-128")
    spec.dump_intermediate_artifacts_to(str(folder))
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    example = (samples[0],)
    graph = prepare_pt2e(torch.export.export(model, example).module(check_guards=False), quantizer)
    for sample in samples:
        graph(sample)
    quantised = convert_pt2e(graph)
    with warnings.catch_warnings(), npu_alloc.executorch.use():
        warnings.filterwarnings("error", "npu-alloc")  # A partition must not go to Vela.
        program = torch.export.export(quantised, example)
        edge = to_edge_transform_and_lower(program, partitioner=[EthosUPartitioner(spec)])
    nodes = edge.exported_program().graph.nodes
    ends = [node.args[1:3] for node in nodes if "quantize_per_tensor" in str(node.target)]
    (folder / "model.pte").write_bytes(edge.to_executorch().buffer)
    return quantised, ends


def measure(make: Callable[[], Any], folder: Path) -> tuple[bool, str]:
    """Return whether a network's delegate is exact, and its cells in the table."""
    torch.manual_seed(0)
    model, samples = make().eval(), [torch.randn(ARCHITECTURES[make]) for _ in range(_RUNS)]
    with contextlib.redirect_stdout(io.StringIO()):
        quantised, ((scale, zero_point), (step, zero)) = export(model, samples, folder)
    program = deserialize_pte_binary((folder / "model.pte").read_bytes()).program
    (packed,), tosa = program.backend_delegate_data, (folder / "out.tosa").read_bytes()
    delegate, is_exact, most = Delegate(packed.data), True, 0
    for sample in samples:
        values = (sample / scale).round().add(zero_point).clamp(-128, 127).to(torch.int8).numpy()
        (output,), ((wanted,),) = (
            delegate.run([values]),
            TOSA_REFERENCE.run(load_tosa(tosa), [[values]]),
        )
        is_exact &= np.array_equal(output.ravel(), wanted.ravel())
        in_pytorch = (quantised(sample) / step).round().add(zero).numpy().ravel()
        most = max(most, int(np.abs(in_pytorch - output.ravel()).max()))
    raw, vela = delegate.raw, Figures.of_file(by_vela(tosa))
    ours = Figures.of(raw.commands, raw.constants, raw.scratch_bytes)
    cells = (
        f"{ours.scratch:,} | {ours.scratch / vela.scratch:.2f} | {ours.cycles / vela.cycles:.2f}"
    )
    return is_exact, f"{cells} | {'yes' if is_exact else 'NO'} | {most}"


def main() -> int:
    makers = {make.__name__: make for make in ARCHITECTURES}
    parser = argparse.ArgumentParser("tools/run.py export", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(makers)}")
    parser.add_argument("--folder", type=Path, default=Path("build", "export"))
    args = parser.parse_args()
    if unknown := set(args.names) - makers.keys():
        parser.error(f"there is no network {min(unknown)}. Choose from: {', '.join(makers)}")
    warnings.simplefilter("ignore", FutureWarning)  # PyTorch has one for each export.
    print("| Network | Scratch (B) | Scratch | Cycles | Exact | Steps from PyTorch |")
    print("|---|---:|---:|---:|---|---:|")
    has_failed = False
    for name in args.names or makers:
        (folder := args.folder / name).mkdir(parents=True, exist_ok=True)
        is_exact, cells = measure(makers[name], folder)
        has_failed |= not is_exact
        print(f"| `{name}` | {cells} |", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
