"""The machine that a worker is on: its GPUs, memory, disk and network."""
