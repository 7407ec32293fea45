"""The operators that only a training step has: gradients, the loss and the descent."""
