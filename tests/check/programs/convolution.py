import numpy as np

images, labels = np.random.rand(6, 6, 6) * 255, np.arange(6) % 2
K, c = np.random.randn(2, 3, 3) / 9, np.zeros(2)
W, b = np.random.randn(8, 2) / 8, 0.0


def step(image, label, rate=0.01):
    global K, c, W, b
    x = np.pad(image / 255 - 0.5, 0)
    maps = np.zeros((2, 4, 4))
    for f in range(2):
        for i in range(4):
            for j in range(4):
                maps[f, i, j] = np.sum(x[i : i + 3, j : j + 3] * K[f]) + c[f]
    active = np.tanh(maps)
    pooled = active.reshape(2, 2, 2, 2, 2).max(axis=(2, 4))
    scores = pooled.flatten() @ W + b
    p = np.exp(scores) / np.exp(scores).sum()
    loss = -np.log(p[label])

    dscores = p - np.eye(2)[label]
    dpooled = (W @ dscores).reshape(pooled.shape)
    dactive = np.zeros_like(active)
    for f, i, j in np.ndindex(pooled.shape):
        window = active[f, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2]
        mask = window == np.max(window)
        dactive[f][2 * i : 2 * i + 2, 2 * j : 2 * j + 2] += mask * dpooled[f, i, j]
    dmaps = dactive * (1 - active**2)
    dK = np.zeros(K.shape)
    for f, i, j in np.ndindex(maps.shape):
        dK[f] += dmaps[f, i, j] * x[i : i + 3, j : j + 3]
    K = K - rate * dK
    c = c - rate * dmaps.sum(axis=(1, 2))
    W = W - rate * np.outer(pooled, dscores)
    b = b - rate * dscores
    return loss


for epoch in range(100):
    print(np.mean([step(image, label) for image, label in zip(images, labels)]))
