"""What runs in the measured process. Nothing here imports a library that it was not asked for."""
