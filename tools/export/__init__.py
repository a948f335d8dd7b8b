"""This package exports PyTorch models with ExecuTorch, through npu-alloc's hook, and runs them."""
