"""This module writes tables by hand, for files that our own writer cannot make."""

import flatbuffers
import numpy as np

from tflite_frontend.model import schema


class RawFile:
    def __init__(self):
        self.builder = flatbuffers.Builder()

    def table(self, name, **fields):
        return schema.write_table(self.builder, name, fields)

    def numbers(self, values, element="<i4"):
        return self.builder.CreateNumpyVector(np.asarray(values, element))

    def tables(self, *offsets):
        """This is quick for any number of tables."""
        self.builder.Prep(4, 0)
        places = self.builder.Offset() + 4 * np.arange(len(offsets), 0, -1)
        return self.numbers(places - np.array(offsets, int), "<u4")

    def finish(self, *graphs, **fields):
        self.builder.Finish(self.table("Model", Subgraphs=self.tables(*graphs), **fields), b"TFL3")
        return bytes(self.builder.Output())
