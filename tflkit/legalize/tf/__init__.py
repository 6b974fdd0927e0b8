"""Rules for TensorFlow ops, a module for each family. A rule does no fusing and no shape bookkeeping."""
