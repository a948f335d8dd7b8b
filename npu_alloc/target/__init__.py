"""The hardware: accelerators, memories, configuration files and what the NPU can run."""
