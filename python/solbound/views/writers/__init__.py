"""Blocks as terminal text, Markdown, HTML and CSV. Only these escape the text of a result."""
