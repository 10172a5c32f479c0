import numpy as np

B, T, D, H = 3, 5, 2, 4
X = np.random.randn(T, B, D)
Y = X.sum(axis=(0, 2))[:, None]
P = {"W": 0.1 * np.random.randn(D + H, 4 * H), "b": np.zeros(4 * H), "V": np.random.randn(H, 1)}
velocity = {name: np.zeros_like(x) for name, x in P.items()}
sigmoid = lambda z: 1 / (1 + np.exp(-z))

for step in range(2000):
    h, c, tape = np.zeros((B, H)), np.zeros((B, H)), []
    for x in X:
        joined, c_prev = np.hstack([x, h]), c
        zi, zf, zo, zg = np.split(joined @ P["W"] + P["b"], 4, axis=1)
        i, f, o, g = sigmoid(zi), sigmoid(zf), sigmoid(zo), np.tanh(zg)
        c = f * c_prev + i * g
        h = o * np.tanh(c)
        tape.append((joined, i, f, o, g, c, c_prev))
    error = h @ P["V"] - Y
    loss = np.mean(error**2) + 0.01 * np.sum(P["W"] ** 2)
    G = {"V": h.T @ error * 2 / B, "W": 0.02 * P["W"], "b": np.zeros(4 * H)}
    dh, dc = error @ P["V"].T * 2 / B, 0
    for joined, i, f, o, g, c, c_prev in tape[::-1]:
        dc = dc + dh * o * (1 - np.tanh(c) ** 2)
        di = dc * g * i * (1 - i)
        df = dc * c_prev * f * (1 - f)
        do = dh * np.tanh(c) * o * (1 - o)
        dg = dc * i * (1 - g**2)
        dz = np.concatenate([di, df, do, dg], axis=1)
        G["W"] += joined.T @ dz
        G["b"] += dz.sum(0)
        dh = (dz @ P["W"].T)[:, D:]
        dc = dc * f
    size = np.sqrt(sum(np.sum(each**2) for each in G.values()))
    for name in P:
        velocity[name] = 0.9 * velocity[name] - 0.05 * G[name] * min(1, 0.5 / size)
        P[name] += velocity[name]
