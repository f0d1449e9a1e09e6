import json

from solbound import _core


def power_section(log, seconds=0, flops=0):
    """The `power` of a result, for a run that repeats an inference of that time and work."""
    return json.loads(_core.power_json(log, seconds, flops / 2))["power"]
