"""The front end for .onnx files. Importing any module here loads the optional package onnx."""
