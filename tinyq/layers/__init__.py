"""Each layer's arithmetic, as nodes. Nothing here knows a file format.

A layer is a function of a `Builder`, its input tensors, the `Output` that is wanted of it, and its options. It returns
its result, or raises a `Refusal`. Images are (batch, rows, columns, channels).
"""
