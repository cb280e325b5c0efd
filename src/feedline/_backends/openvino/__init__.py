"""Runs what has a translation to ONNX on OpenVINO, and the rest on the CPU backend."""
