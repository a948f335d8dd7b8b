"""TFLite Micro as a target: its kernels, and the arena that it needs. `arena` is the way in."""
