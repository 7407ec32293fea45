"""From a float network and samples to a full-integer network. `pipeline` has the order of the stages."""
