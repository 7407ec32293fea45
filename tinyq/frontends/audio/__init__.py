"""Audio front ends: from a recipe to the layers that turn a stream of samples into rows of features."""
