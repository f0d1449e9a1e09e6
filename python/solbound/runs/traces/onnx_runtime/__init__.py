"""The profile that ONNX Runtime writes with `enable_profiling`."""
