# The parts of `solbound._core`, one for each file of src/bindings.
