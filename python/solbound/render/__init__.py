"""Only for `schemas`, with which this package goes."""
