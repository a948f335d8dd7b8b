"""Runs a plan's NPU operations stripe by stripe, at their planned addresses, in noisy memory.

It shows that lowering, fusion, cascades and placement together keep a model's outputs. It
works on the planner's operations with the documented arithmetic, not on a command stream.
"""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from npu_alloc.target.lowering.activations import FUNCTION_STEPS_PER_UNIT
from npu_alloc.target.lowering.arithmetic import Rescale, Rounding
from npu_alloc.target.memory import Layout
from tflite_frontend import write_model
from tflite_frontend.operations import Engine, Upscale, frame_of


def random_inputs(model, seed=0):
    generator, graph = np.random.default_rng(seed), model.subgraphs[0]
    tensors = [graph.tensors[index] for index in graph.inputs]
    return [
        np.frombuffer(generator.bytes(t.size_bytes), t.dtype.numpy).reshape(t.shape)
        for t in tensors
    ]


def run_reference(model, inputs):
    interpreter = Interpreter(
        model_content=write_model(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for index, values in zip(model.subgraphs[0].inputs, inputs, strict=True):
        interpreter.set_tensor(index, values)
    interpreter.invoke()
    return [interpreter.get_tensor(index) for index in model.subgraphs[0].outputs]


def run_plan(plan, inputs):
    memory = Memory(plan.placement)
    first, *steps, last = plan.placement.schedule.steps
    for view, values in zip(first.passes[0].operation.writes, inputs, strict=True):
        memory.write(view, range(view.shape[0]), values.reshape(view.shape))
    for step in (step for step in steps if step.passes[0].operation.writes):  # A view has none.
        work = [(step.passes[s.position].operation, range(s.start, s.stop)) for s in step.stripes]
        whole = step.passes[0].operation
        for operation, rows in work or [(whole, range(whole.writes[0].shape[0]))]:
            assert operation.engine is Engine.NPU, f"{step.name} is not on the NPU"
            memory.write(operation.writes[0], rows, compute(memory, operation, rows))
    return [memory.read(view, range(view.shape[0])) for view in last.passes[0].operation.reads]


def largest_error(model, plan, seed=0):
    inputs = random_inputs(model, seed)
    pairs = zip(run_plan(plan, inputs), run_reference(model, inputs), strict=True)
    return max(int(np.abs(ours.ravel() - theirs.ravel()).max()) for ours, theirs in pairs)


class Memory:
    def __init__(self, placement):
        self.tensors = placement.schedule.program.tensors
        self.homes = {}
        for region in placement.regions:
            if not region.ranges.memory_type.is_permanent:
                noise = bytearray(np.random.default_rng(1).bytes(region.size))
                for tensor, slot in region.ranges.slots.items():
                    start = region.offsets[slot.buffer]
                    size = region.ranges.problem.buffers[slot.buffer].size
                    cells = np.frombuffer(noise, np.uint8, size, start)
                    self.homes[tensor] = cells.view(self.tensors[tensor].dtype.numpy), slot

    def locate(self, view, rows):
        y, x, c = np.ix_(np.array(rows), range(view.shape[1]), range(view.shape[2]))
        index = view.offset + y * view.row_stride + x * view.column_stride + c
        tensor = self.tensors[view.tensor]
        if tensor.is_constant:
            return tensor.values().ravel(), index
        cells, slot = self.homes[view.tensor]
        height, width, depth = frame_of(tensor.shape)
        y, x, c = index // (width * depth), index // depth % width, index % depth
        y = y % (slot.rolling_rows or height)
        if slot.layout is Layout.NHWC:
            return cells, (y * width + x) * depth + c
        return cells, ((y * -(-depth // 16) + c // 16) * width + x) * 16 + c % 16

    def read(self, view, rows):
        cells, index = self.locate(view, rows)
        return cells[index].astype(np.int64)

    def write(self, view, rows, values):
        cells, index = self.locate(view, rows)
        cells[index] = values


def rescale(values, multiplier, shift, rounding=Rounding.DOUBLE):
    product = values * multiplier
    extra = np.where(shift > 31, np.sign(product) << 30, 0) if rounding is Rounding.DOUBLE else 0
    return (product + (np.left_shift(1, shift) >> 1) + extra) >> shift


def compute(memory, operation, rows):
    spec = operation.arithmetic
    if operation.window:
        values = windowed(memory, operation, rows)
    else:
        values = elementwise(memory, operation, rows)
    if spec.rescale and operation.kind != "LEAKY_RELU":
        values = rescale(values, spec.rescale.multiplier, spec.rescale.shift, spec.rounding)
    if spec.function:
        real = values / FUNCTION_STEPS_PER_UNIT
        real = np.tanh(real) if spec.function == "TANH" else (1 + np.tanh(real / 2)) / 2
        values = np.round(real * 32768).astype(np.int64)
    if spec.clamp:
        values = np.clip(values + spec.output.zero_point, *spec.clamp)
    assert np.abs(values).max() < 1 << 31, "a 32-bit result overflowed"
    if operation.table is None:
        return values
    table = memory.tensors[operation.table].values().astype(np.int64)
    if len(table) == 256:
        is_unsigned = memory.tensors[operation.table].dtype.numpy.kind == "u"
        return table[values + (0 if is_unsigned else 128)]
    base, slope = np.moveaxis(table[(values + 32768) >> 7], -1, 0)
    return base + ((slope * (values & 127) + 64) >> 7)


def elementwise(memory, operation, rows):
    spec, kind = operation.arithmetic, operation.kind
    operands = [
        (memory.read(view, rows if view.shape[0] > 1 else [0]) - affine.zero_point, affine.scale)
        for view, affine in zip(operation.reads, spec.inputs, strict=True)
    ]
    assert kind == "SUM_OVER_DEPTH" or operation.reads[0].shape == operation.writes[0].shape
    (a, a_scale), (b, b_scale) = (operands * 2)[:2][:: -1 if spec.swapped else 1]
    if kind in ("ADD", "SUB") and spec.rescale is None:
        left = 20 if memory.tensors[operation.reads[0].tensor].dtype.bits == 8 else 15
        common = 2 * max(a_scale, b_scale)
        a, b = scaled(a << left, a_scale / common), scaled(b << left, b_scale / common)
        return scaled(a + b if kind == "ADD" else a - b, common / spec.output.scale / (1 << left))
    return {
        "COPY": lambda: a,
        "ADD": lambda: a + b,
        "SUB": lambda: a - b,
        "MUL": lambda: a * b,
        "MINIMUM": lambda: np.minimum(a, b),
        "MAXIMUM": lambda: np.maximum(a, b),
        "ABS": lambda: np.abs(a),
        "LEAKY_RELU": lambda: np.where(
            a < 0, rescale(a, spec.rescale.multiplier, spec.rescale.shift), a
        ),
        "SHIFT_LEFT": lambda: a << b,
        "SHIFT_RIGHT": lambda: rescale(a, 1, b, spec.rounding),
        "COUNT_LEADING_ZEROS": lambda: 32 - np.frexp(a)[1].astype(np.int64),
        "SUM_OVER_DEPTH": lambda: a.sum(2, keepdims=True),
    }[kind]()


def scaled(values, factor):
    exact = Rescale.of(factor)
    return rescale(values, exact.multiplier, exact.shift)


def windowed(memory, operation, rows):
    taps = list(gather_taps(memory, operation, rows))
    spec = operation.arithmetic
    if operation.kind == "MAX_POOL_2D":
        return np.max([np.where(real, values, -(1 << 20)) for _, values, real in taps], axis=0)
    if operation.kind == "AVERAGE_POOL_2D":
        total, count = sum(values for _, values, _ in taps), sum(real for _, _, real in taps)
        return np.sign(total) * ((np.abs(total) + count // 2) // count)
    weights = memory.tensors[operation.weights].values()
    if operation.kind == "CONV_2D":
        total = sum(v.astype(float) @ weights[:, y, x].T.astype(float) for (y, x), v, _ in taps)
    else:
        total = sum(values * weights[:, y, x, 0] for (y, x), values, _ in taps)
    bias, multiplier, shift = memory.tensors[operation.scales].values().T
    return rescale(total.astype(np.int64) + bias, multiplier, shift, spec.rounding)


def gather_taps(memory, operation, rows):
    """Each place of the kernel, the inputs under it, and which of those are not padding."""
    window, view, output = operation.window, operation.reads[0], operation.writes[0]
    factor = 2 if window.upscale else 1
    places = []
    for axis, slide, outputs in (
        (0, window.rows, rows),
        (1, window.columns, range(output.shape[1])),
    ):
        assert slide.stride <= 3 and slide.dilation <= 2
        # As in the hardware, the input's size follows from the output, kernel and padding.
        size = (output.shape[axis] - 1) * slide.stride + slide.extent
        size -= slide.pad_before + slide.pad_after
        assert size <= view.shape[axis] * factor
        at = np.add.outer(np.arange(slide.size) * slide.dilation, np.array(outputs) * slide.stride)
        at -= slide.pad_before
        real = (at >= 0) & (at < size) & ((at % 2 == 0) | (window.upscale is not Upscale.ZEROS))
        places.append((at.clip(0, size - 1) // factor, real))
    (ys, real_ys), (xs, real_xs) = places
    top = ys.min()
    source = memory.read(view, range(top, ys.max() + 1)) - operation.arithmetic.inputs[0].zero_point
    for y, x in np.ndindex(len(ys), len(xs)):
        real = np.outer(real_ys[y], real_xs[x])[:, :, None]
        yield (y, x), source[np.ix_(ys[y] - top, xs[x])] * real, real
