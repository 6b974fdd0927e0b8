"""Lowering source models to builtins, with one small rule for each TensorFlow op."""
