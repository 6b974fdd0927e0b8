"""The `.tflite` file format."""
