"""Lowering Keras models to builtins, with one small rule for each kind of layer."""
