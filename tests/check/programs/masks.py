import numpy as np

X, Y = np.random.randn(30, 3), np.random.randn(30, 2)
W1, W2, b2 = np.random.randn(3, 6), np.random.randn(6, 2), np.zeros(2)
rate, reg = 0.1, 0.1
for step in range(1000):
    h = np.maximum(X @ W1, 0)
    error = h @ W2 + b2 - Y
    loss = np.sum(error**2) / 2 / 30 + reg * np.sum(W1**2)
    d = error / 30
    db2 = d.sum(axis=0)
    dh = d @ W2.T
    dh[h <= 0] = 0
    dW1 = X.T @ dh
    dW1 += 2 * reg * W1
    W1 -= rate * dW1
    W2 -= rate * h.T @ d
    b2 -= rate * db2
    print(loss)
