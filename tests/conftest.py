"""Settings for all the Python tests."""

import gc

# PyTorch, transformers and the SDKs make millions of objects. By default, the garbage collector would walk
# through them again and again while they are imported, and whenever a test reads a large JSON file.
gc.set_threshold(100_000)
