"""A front end parses one kind of file, checks it, and calls `tinyq.layers`."""
