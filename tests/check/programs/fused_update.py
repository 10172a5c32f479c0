import numpy as np


class Layer:
    def __init__(self, n, k):
        self.weights, self.bias = np.random.rand(n, k) - 0.5, np.random.rand(1, k) - 0.5

    def forward(self, x):
        self.x, self.out = x, np.tanh(np.dot(x, self.weights) + self.bias)
        return self.out

    def backward(self, error, rate):
        error = error * (1 - self.out**2)
        below = np.dot(error, self.weights.T)
        self.weights -= rate * np.dot(self.x.T, error)
        self.bias -= rate * error
        return below


def mse(y, out):
    return np.mean(np.power(y - out, 2))


X, Y = np.random.randn(20, 1, 3), np.random.rand(20, 1, 2)
layers = [Layer(3, 4), Layer(4, 4), Layer(4, 2)]
for epoch in range(1000):
    err = 0
    for out, y in zip(X, Y):
        for layer in layers:
            out = layer.forward(out)
        err += mse(y, out)
        error = 2 * (out - y) / y.size
        for layer in reversed(layers):
            error = layer.backward(error, 0.1)
