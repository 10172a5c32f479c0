import copy

import matplotlib.pyplot as plt
import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def forward(X, p):
    Z1 = np.dot(p["W1"], X) + p["b1"]
    A1 = np.tanh(Z1)
    Z2 = np.dot(p["W2"], A1) + p["b2"]
    return {"Z1": Z1, "A1": A1, "Z2": Z2, "A2": sigmoid(Z2)}


def compute_cost(A2, Y):
    logprobs = np.multiply(np.log(A2 + 1e-8), Y) + np.log(1 - A2 + 1e-8) * (1 - Y)
    return float(np.squeeze(-np.sum(logprobs) / Y.shape[1]))


def backward(p, cache, X, Y):
    m = X.shape[1]
    W2, Z1, A1, A2 = p["W2"], cache["Z1"], cache["A1"], cache["A2"]
    dZ2 = A2 - Y
    dW2 = dZ2 @ A1.T / m
    db2 = np.sum(dZ2, axis=1, keepdims=True) / m
    dZ1 = W2.T @ dZ2 * (1 - np.tanh(Z1) ** 2)
    dW1 = dZ1 @ X.T / m
    db1 = np.sum(dZ1, axis=1, keepdims=True) / m
    return {"dW1": dW1, "db1": db1, "dW2": dW2, "db2": db2}


def update(p, grads, rate):
    p = copy.deepcopy(p)
    return {name: p[name] - rate * grads["d" + name] for name in p}


X = np.random.randn(2, 50)
Y = (X[:1] * X[1:] > 0).astype(int)
p = {"W1": np.random.randn(4, 2) * 0.01, "b1": np.zeros((4, 1))}
p |= {"W2": np.random.randn(1, 4) * 0.01, "b2": np.zeros((1, 1))}
fig, (left, middle, right) = plt.subplots(1, 3)
for i in range(1_000_000):
    cache = forward(X, p)
    p = update(p, backward(p, cache, X, Y), 1.2)
    if i % 1000 == 0:
        print(compute_cost(cache["A2"], Y))
plt.show()
