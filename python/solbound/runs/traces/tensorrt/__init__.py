"""The profile and the layer file that TensorRT's `trtexec` exports."""
