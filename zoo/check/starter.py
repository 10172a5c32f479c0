"""Backprop for a dense network, in plain NumPy. It is correct as written, and yours to edit.

    zoo check mine.py:gradients --sizes 5,4,3,1

Change an equation and run that command again to see what the check reports. If you change the
activation, the output or the loss, say so with --activation, --output or --loss.
"""

import numpy as np

Arrays = dict[str, np.ndarray]


def gradients(params: Arrays, X: np.ndarray, Y: np.ndarray) -> Arrays:
    """The gradients of the mean cross-entropy, for ReLU layers and a sigmoid output.

    params: {"W1": ..., "b1": ..., ...}. W[l] has shape (n[l], n[l-1]) and b[l] has shape (n[l], 1).
    X:      shape (n[0], m), one example per column.
    Y:      shape (n[L], m), zeros and ones.
    """
    L = len(params) // 2
    m = X.shape[1]

    # Forward pass, keeping each Z and A for the backward pass.
    Z, A = {}, {0: X}
    for l in range(1, L + 1):
        Z[l] = params[f"W{l}"] @ A[l - 1] + params[f"b{l}"]
        A[l] = np.maximum(0, Z[l]) if l < L else 1 / (1 + np.exp(-Z[l]))

    # Backward pass. The log of cross-entropy undoes the exp of the sigmoid, which leaves A - Y.
    grads = {}
    dZ = A[L] - Y
    for l in range(L, 0, -1):
        # The cost is a mean over the examples: 1/m enters here, and only here.
        grads[f"dW{l}"] = dZ @ A[l - 1].T / m
        grads[f"db{l}"] = np.sum(dZ, axis=1, keepdims=True) / m
        if l > 1:
            dA = params[f"W{l}"].T @ dZ  # back through the weights
            dZ = dA * (Z[l - 1] > 0)  # back through the ReLU, by its derivative at Z
    return grads
