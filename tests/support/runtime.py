import pytest

from npu_alloc.support import child_process


def allocates(data, arena_size):
    """Tell whether TFLite Micro can allocate a model's tensors. It may abort if it cannot."""
    try:
        return child_process.call(_allocate, data, arena_size)
    except child_process.CallFailed:
        return False


def _allocate(data, arena_size):
    from tflite_micro.python.tflite_micro import runtime

    return runtime.Interpreter.from_bytes(data, arena_size=arena_size) is not None


def outputs_of(data, values):
    """Run a model of one input on LiteRT's reference kernels."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType.BUILTIN_REF
    interpreter = litert.Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values)
    interpreter.invoke()
    return [interpreter.get_tensor(end["index"]) for end in interpreter.get_output_details()]
