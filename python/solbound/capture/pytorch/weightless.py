"""Until `targets/zoo/problem_inputs.py` imports this from `fake_mode`."""

from solbound.capture.pytorch.fake_mode import outside_capture as outside_capture
