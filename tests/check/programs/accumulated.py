import numpy as np

X, Y = np.random.randn(24, 3), np.random.randn(24, 2)
theta = 0.1 * np.random.randn(4 * 5 + 6 * 2)
W1, W2 = theta[:20].reshape(5, 4), theta[20:].reshape(2, 6)
g1, g2 = np.zeros_like(W1), np.zeros_like(W2)


def cost(X, Y):
    hidden = np.maximum(np.c_[np.ones(len(X)), X] @ W1.T, 0)
    return np.sum((np.insert(hidden, 0, 1, axis=1) @ W2.T - Y) ** 2) / (2 * len(X))


for epoch in range(50):
    for start in range(0, 24, 4):
        g1.fill(0), g2.fill(0)
        for x, y in zip(X[start : start + 4], Y[start : start + 4]):
            a1 = np.append(1, x)
            z = W1 @ a1
            a2 = np.r_[1, np.maximum(z, 0)]
            d3 = W2 @ a2 - y
            d2 = (W2.T @ d3)[1:] * (z > 0)
            g2 += np.outer(d3, a2)
            g1 += np.outer(d2, a1)
        theta -= 0.1 * np.concatenate([g1.ravel(), g2.ravel()]) / 4
    print(cost(X, Y))
