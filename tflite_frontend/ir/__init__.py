"""This package holds the lowered form of a model: operations, passes and cascaded passes."""
