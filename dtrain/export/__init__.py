"""Trained nets as ONNX models. It needs the `onnx` extra."""
