"""From a source to a `Dataset`, and the `Schema` that records how it was read."""
