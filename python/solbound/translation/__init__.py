"""Any source to Loop IR: a language model writes it, and execution checks it."""
