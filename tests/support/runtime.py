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
