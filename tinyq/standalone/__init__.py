"""What is behind the public `tinyq.kernels`: each kernel in NumPy and in C, and the trials that prove it."""
