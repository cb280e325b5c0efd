"""The backend for NVIDIA GPUs. What stays on the CPU runs in the steps of the tuned one."""
