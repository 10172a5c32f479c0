import numpy as np

random = np.random.default_rng(0)
X, Y = random.normal(size=(2, 50)), random.integers(2, size=(1, 50))
W1, W2 = random.normal(size=(4, 2)), random.normal(size=(1, 4))

for _ in range(100):
    Z1 = W1 @ X
    A1 = np.tanh(Z1)
    A2 = 1 / (1 + np.exp(-W2 @ A1))
    cost = -np.mean(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))
    dZ2 = A2 - Y
    dZ1 = W2.T @ dZ2 * (1 - np.tanh(A1) ** 2)
    W2 = W2 - 0.5 * dZ2 @ A1.T / 50
    W1 = W1 - 0.5 * dZ1 @ X.T / 50
