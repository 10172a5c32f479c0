import numpy as np

rng = np.random.default_rng()


class Dense:
    def __init__(self, n, k):
        self.W, self.b = rng.normal(0, 0.01, (n, k)).astype(np.float32), np.zeros(k, "float32")
        self.dW, self.db = np.zeros_like(self.W), np.zeros_like(self.b)

    def forward(self, x):
        self.x = x
        return x @ self.W + self.b

    def backward(self, grad):
        self.dW[...] = self.x.T @ grad
        self.db[...] = grad.sum(axis=0)
        return grad @ self.W.T

    def pairs(self):
        return [(self.W, self.dW), (self.b, self.db)]


class BatchNorm:
    def __init__(self, n):
        self.gamma, self.beta, self.running = np.ones(n), np.zeros(n), np.zeros(n)

    def forward(self, x):
        self.running = 0.9 * self.running + 0.1 * x.mean(0)
        self.inv = 1 / np.sqrt(x.var(axis=0) + 1e-5)
        self.xhat = (x - x.mean(axis=0)) * self.inv
        return self.gamma * self.xhat + self.beta

    def backward(self, grad):
        self.dgamma = (grad * self.xhat).sum(axis=0)
        self.dbeta = grad.sum(axis=0)
        dxhat = grad * self.gamma
        return self.inv * (dxhat - dxhat.mean(axis=0) - self.xhat * (dxhat * self.xhat).mean(axis=0))

    def pairs(self):
        return [(self.gamma, self.dgamma), (self.beta, self.dbeta)]


class DroppedReLU:
    keep = 0.8

    def forward(self, x):
        self.on = x > 0
        self.mask = rng.random(x.shape) < self.keep
        return np.where(self.on, x, 0) * self.mask / self.keep

    def backward(self, grad):
        return grad * self.on * self.mask / self.keep

    def pairs(self):
        return []


X, y = rng.normal(size=(96, 6)).astype(np.float32), rng.integers(3, size=96)
net, state, t = [Dense(6, 8), BatchNorm(8), DroppedReLU(), Dense(8, 3)], {}, 0
for epoch in range(500):
    losses = []
    for rows in rng.permutation(96).reshape(-1, 16):
        out = X[rows]
        for layer in net:
            out = layer.forward(out)
        out -= out.max(axis=1, keepdims=True)
        probs = np.exp(out) / np.exp(out).sum(axis=1, keepdims=True)
        losses.append(-np.log(probs[np.arange(16), y[rows]]).mean())
        grad = probs.copy()
        grad[np.arange(16), y[rows]] -= 1
        grad /= 16
        for layer in reversed(net):
            grad = layer.backward(grad)
        t += 1
        for i, (P, G) in enumerate(pair for layer in net for pair in layer.pairs()):
            m, v = state.get(i, (0, 0))
            state[i] = m, v = 0.9 * m + 0.1 * G, 0.999 * v + 0.001 * G**2
            P -= 0.01 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    print("loss", np.mean(losses))
