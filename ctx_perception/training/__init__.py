"""Network training. Needs the `train` extra (PyTorch and timm)."""
