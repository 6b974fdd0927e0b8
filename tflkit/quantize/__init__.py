"""Quantization, in four steps: a policy gives each op a precision, calibration or training gives each tensor a range,
tensors that share a scale are grouped, and edits build the new model. A search repeats the last two until the outputs
are accurate enough.
"""
