"""`TFLITE_METADATA`: what a model's tensors mean, and the label and vocabulary files that travel with it."""
