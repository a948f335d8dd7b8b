"""This module defines the frontend's one exception."""


class ModelError(Exception):
    """A model cannot be read, planned or written. The message gives the cause and a remedy."""


def damaged(cause: str) -> ModelError:
    """Return the error for a file that breaks its format's own rules."""
    return ModelError(f"{cause}. The model is damaged; copy or export it again.")


def needs_a_cpu(cause: str) -> ModelError:
    return ModelError(
        f"{cause}. A TOSA graph runs wholly on the NPU, so have the exporter keep that operator "
        "out of it."
    )
