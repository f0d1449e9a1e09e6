"""How results are shown: a file for each kind, which `registry` finds. A view derives no bound of its own."""
