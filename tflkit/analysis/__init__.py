"""What is in a `.tflite` file, how two differ, and whether one keeps to its budget. All work on its records."""
