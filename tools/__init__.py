"""These scripts build, measure and check npu-alloc. `run.py` lists them."""
