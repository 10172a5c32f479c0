"""Logistic regression and a network with one hidden layer, in Coursera's conventions."""

import numpy as np


def sigmoid(Z):
    return 1 / (1 + np.exp(-Z))


def compute_cost(A, Y, parameters):
    return -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))


def propagate(w, b, X, Y):
    A = sigmoid(w.T @ X + b)
    cost = compute_cost(A, Y, None)
    dZ = (A - Y) / X.shape[1]
    return {"dw": X @ dZ.T, "db": np.sum(dZ)}, cost


def forward_propagation(X, parameters):
    A1 = np.tanh(parameters["W1"] @ X + parameters["b1"])
    A2 = sigmoid(parameters["W2"] @ A1 + parameters["b2"])
    return A2, (A1, A2)


def backward_propagation(parameters, cache, X, Y):
    A1, A2 = cache
    dZ2 = (A2 - Y) / X.shape[1]
    dZ1 = parameters["W2"].T @ dZ2 * (1 - A1**2)
    return {
        "dW1": dZ1 @ X.T,
        "db1": dZ1.sum(axis=1, keepdims=True),
        "dW2": dZ2 @ A1.T,
        "db2": dZ2.sum(axis=1, keepdims=True),
    }
