"""Deep ReLU networks with a sigmoid output, in Coursera's conventions."""

import numpy as np


def run_forward(X, parameters, keep_prob=1):
    A, layers, L = X, [], len(parameters) // 2
    for l in range(1, L + 1):
        W = parameters[f"W{l}"]
        Z = W @ A + parameters[f"b{l}"]
        mask = (Z > 0) * (np.random.rand(*Z.shape) < keep_prob) / keep_prob
        layers.append((A, W, mask))
        A = Z * mask if l < L else 1 / (1 + np.exp(-Z))
    return A, (A, layers)


def run_backward(dZ, layers, decay=0):
    grads = {}
    for l in range(len(layers), 0, -1):
        A_prev, W, _ = layers[l - 1]
        grads[f"dW{l}"] = dZ @ A_prev.T + decay * W
        grads[f"db{l}"] = dZ.sum(axis=1, keepdims=True)
        if l > 1:
            dZ = W.T @ dZ * layers[l - 2][2]
    return grads


def compute_cost(A, Y):
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def L_model_forward(X, parameters):
    return run_forward(X, parameters)


def L_model_backward(AL, Y, caches):
    return run_backward((AL - Y) / Y.size, caches[1])


def forward_propagation(X, parameters):
    return run_forward(X, parameters)


def backward_propagation(X, Y, cache):
    AL, layers = cache
    return run_backward((AL - Y) / Y.size, layers)


def compute_cost_with_regularization(A, Y, parameters, lambd):
    squares = sum(np.sum(parameters[name] ** 2) for name in ("W1", "W2", "W3"))
    return compute_cost(A, Y) + lambd / (2 * Y.size) * squares


def backward_propagation_with_regularization(X, Y, cache, lambd):
    AL, layers = cache
    return run_backward((AL - Y) / Y.size, layers, lambd / Y.size)


def forward_propagation_with_dropout(X, parameters, keep_prob):
    return run_forward(X, parameters, keep_prob)


def backward_propagation_with_dropout(X, Y, cache, keep_prob):
    AL, layers = cache
    return run_backward((AL - Y) / Y.size, layers)


def forward_propagation_n(X, Y, parameters):
    AL, cache = run_forward(X, parameters)
    return compute_cost(AL, Y), cache


def backward_propagation_n(X, Y, cache):
    AL, layers = cache
    return run_backward((AL - Y) / Y.size, layers)
