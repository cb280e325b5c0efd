"""GPUs, real and simulated, behind one interface."""
