from npu_alloc import sandbox


def allocates(data, arena_size):
    """Whether TFLite Micro can allocate a model's tensors. It may abort if it cannot."""
    try:
        return sandbox.call(_allocate, data, arena_size)
    except sandbox.CallFailed:
        return False


def _allocate(data, arena_size):
    from tflite_micro.python.tflite_micro import runtime

    return runtime.Interpreter.from_bytes(data, arena_size=arena_size) is not None
