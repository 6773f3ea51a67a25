"""Learning without PyTorch. Fitting needs the `learn` extra; predicting needs only NumPy."""
