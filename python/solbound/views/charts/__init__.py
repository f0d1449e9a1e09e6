"""The charts of the pages. A longer bar always stands for more time, power or load."""
