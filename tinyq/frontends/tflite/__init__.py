"""The front end for .tflite files."""
