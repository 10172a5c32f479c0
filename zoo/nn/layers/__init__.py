"""One module per layer, with its hand-derived backward pass next to its forward pass.

`forward(input, *parameters)` returns the output and a cache. `backward(upstream, cache)` returns
the derivatives of the input and of each parameter, summed over the examples. None uses autodiff.

Dense values have a column for each example, (n, m). Images are (m, height, width, channels).
"""
