"""Reads an ONNX file into an op graph. docs/onnx.md says what it takes each operator to be."""
