"""This module takes a U85's streams apart into the fields that choose among the hardware's modes.
Sizes, addresses and multipliers are plain numbers, and are left out."""

from npu_alloc.verify.simulator.commands import actions, read_payload

_OPERAND = {"type": (0, 6), "layout": (6, 8), "storage": (14, 2)}
_SCALE = {"double rounding": (38, 7), "rounding": (45, 3)}
_WHOLE = {"": (0, 16)}
FIELDS = {
    **dict.fromkeys(("IFM_PRECISION", "IFM2_PRECISION"), _OPERAND),
    **dict.fromkeys(("IFM_SCALE", "IFM2_SCALE", "OFM_SCALE"), _SCALE),
    **dict.fromkeys(("IFM_BROADCAST", "IFM2_BROADCAST", "UPSCALE", "WEIGHT_FORMAT"), _WHOLE),
    "DMA_SRC_REGION": {"mode": (8, 8)},
    "DMA_DST_REGION": {"mode": (8, 8)},
    "BLOCKDEP": _WHOLE,
    "OFM_PRECISION": _OPERAND | {"layout": (6, 2), "one scale": (8, 1), "order": (9, 5)},
    "ACC_FORMAT": {"width": (0, 4), "source": (4, 4), "microblock": (8, 8)},
    "ACTIVATION": {"table": (0, 5), "slot": (5, 3), "unclamped": (8, 8)},
    "KERNEL_STRIDE": {
        "low strides": (0, 2),
        "order": (2, 1),
        "dilation": (3, 3),
        "x": (6, 3),
        "y": (9, 7),
    },
}
"""Each field of a register has a lowest bit and a width. Together they cover all its mode bits."""


def commands_of(payload):
    """Yield the kind of each kernel or transfer, with the registers that it reads."""
    hardware, words = read_payload(payload)
    for action, mode, registers in actions(hardware, words):
        if action == "DMA_START":
            yield "transfer", {n: v for n, v in registers.items() if n.startswith("DMA")}
        elif not action.endswith("_WAIT"):
            kernel = hardware.read_kernel(action, mode, registers)
            unread = _unread(kernel, registers)
            yield kernel.kind, {n: v for n, v in registers.items() if not n.startswith(unread)}


def _unread(kernel, registers):
    """Return how the names begin of the registers whose values a kernel has only inherited."""
    unread = ["DMA"]
    if kernel.is_elementwise:
        unread += "KERNEL", "PAD"
    else:
        unread += "IFM_SCALE", "IFM2_SCALE", "IFM_BROADCAST", "IFM2_BROADCAST", "OP_SCALAR"
    unread += ["IFM2"] * (len(kernel.inputs) < 2 and kernel.kind != "leaky relu")
    unread += ["WEIGHT", "SCALE"] * (kernel.kind not in ("conv", "depthwise", "product"))
    is_resize = kernel.kind in ("bilinear", "nearest")
    unread.append("KERNEL_STRIDE" if is_resize else "RESIZE")
    return tuple(unread)


def fields_of(registers):
    return {
        f"{name} {field}".strip(): registers[name] >> lowest & (1 << width) - 1
        for name, fields in FIELDS.items()
        for field, (lowest, width) in fields.items()
        if name in registers
    }
