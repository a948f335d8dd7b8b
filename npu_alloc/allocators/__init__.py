"""Problem -> offsets. An allocator never sees an operator, and changes nothing."""
