"""Losses and models, in the conventions of CS231n."""

from itertools import pairwise

import numpy as np


def svm_loss(x, y):
    rows = np.arange(len(x))
    margins = np.maximum(0, x - x[rows, y][:, None] + 1)
    margins[rows, y] = 0
    dx = 1.0 * (margins > 0)
    dx[rows, y] -= dx.sum(axis=1)
    return margins.sum() / len(x), dx / len(x)


def svm_loss_naive(W, X, y, reg):
    loss, dW = 0.0, np.zeros_like(W)
    for x, label in zip(X, y, strict=True):
        scores = x @ W
        for j in range(len(scores)):
            margin = scores[j] - scores[label] + 1
            if j != label and margin > 0:
                loss += margin
                dW[:, j] += x
                dW[:, label] -= x
    return loss / len(X) + reg * np.sum(W * W), dW / len(X) + 2 * reg * W


def svm_loss_vectorized(W, X, y, reg):
    loss, dscores = svm_loss(X @ W, y)
    return loss + reg * np.sum(W * W), X.T @ dscores + 2 * reg * W


def softmax_loss(x, y):
    rows = np.arange(len(x))
    exps = np.exp(x - x.max(axis=1, keepdims=True))
    probs = exps / exps.sum(axis=1, keepdims=True)
    dx = probs.copy()
    dx[rows, y] -= 1
    return -np.log(probs[rows, y]).mean(), dx / len(x)


def softmax_loss_naive(W, X, y, reg):
    loss, dW = 0.0, np.zeros_like(W)
    for x, label in zip(X, y, strict=True):
        exps = np.exp(x @ W)
        probs = exps / exps.sum()
        loss -= np.log(probs[label])
        dW += np.outer(x, probs)
        dW[:, label] -= x
    return loss / len(X) + reg * np.sum(W * W), dW / len(X) + 2 * reg * W


def softmax_loss_vectorized(W, X, y, reg):
    loss, dscores = softmax_loss(X @ W, y)
    return loss + reg * np.sum(W * W), X.T @ dscores + 2 * reg * W


def initial_params(sizes):
    params = {}
    for l, shape in enumerate(pairwise(sizes), 1):
        params[f"W{l}"], params[f"b{l}"] = 0.001 * np.random.randn(*shape), np.zeros(shape[1])
    return params


class TwoLayerNet:
    def __init__(self, input_dim, hidden_dim, num_classes, reg=0.0):
        self.params, self.reg = initial_params([input_dim, hidden_dim, num_classes]), reg

    def loss(self, X, y):
        W1, b1, W2, b2 = self.params.values()
        h = np.maximum(0, X @ W1 + b1)
        loss, dscores = softmax_loss(h @ W2 + b2, y)
        loss += self.reg / 2 * (np.sum(W1**2) + np.sum(W2**2))
        dz = dscores @ W2.T * (h > 0)
        grads = {"W1": X.T @ dz + self.reg * W1, "b1": dz.sum(0)}
        return loss, grads | {"W2": h.T @ dscores + self.reg * W2, "b2": dscores.sum(0)}


class FullyConnectedNet:
    def __init__(self, hidden_dims, input_dim, num_classes, reg=0.0):
        self.params, self.reg = initial_params([input_dim, *hidden_dims, num_classes]), reg

    def loss(self, X, y):
        inputs, grads, L = [X], {}, len(self.params) // 2
        for l in range(1, L + 1):
            z = inputs[-1] @ self.params[f"W{l}"] + self.params[f"b{l}"]
            inputs.append(np.maximum(0, z))
        loss, dz = softmax_loss(z, y)
        for l in range(L, 0, -1):
            W, h = self.params[f"W{l}"], inputs[l - 1]
            loss += self.reg / 2 * np.sum(W**2)
            grads[f"W{l}"], grads[f"b{l}"] = h.T @ dz + self.reg * W, dz.sum(0)
            dz = dz @ W.T * (h > 0)
        return loss, grads
