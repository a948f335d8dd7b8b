"""This module defines the frontend's one exception."""


class ModelError(Exception):
    """A model cannot be read, planned or written. The message gives the cause and a remedy."""


def damaged(cause: str) -> ModelError:
    """Return the error for a file that breaks the TFLite format's own rules."""
    return ModelError(f"{cause}. The model is damaged; copy or export it again.")
