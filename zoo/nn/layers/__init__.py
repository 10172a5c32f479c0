"""A file for each layer, with its hand-derived backward pass beside its forward pass.

`forward(input, *parameters)` gives the output and a cache. `backward(upstream, cache)` gives a
derivative for the input and for each parameter, summed over the examples. No autodiff is used.

Dense values have a column for each example, (n, m). Images are (m, height, width, channels).
"""
