"""Encoded sound to waveforms."""
