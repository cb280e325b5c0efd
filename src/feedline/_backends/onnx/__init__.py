"""Primitives as standard ONNX, for the export and for the OpenVINO backend."""
