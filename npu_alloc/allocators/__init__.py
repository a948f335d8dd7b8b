"""An allocator gives each buffer of a `Problem` an offset. It never sees an operator."""
