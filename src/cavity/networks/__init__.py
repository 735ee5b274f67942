"""The jobs on networks: `communities` and `dense_group`."""
