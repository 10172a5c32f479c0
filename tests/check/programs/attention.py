import numpy as np

V, T, D, B = 7, 5, 6, 3
tokens = np.random.randint(V, size=(B, T + 1))
ids, targets = tokens[:, :-1], tokens[:, 1:]
E, Wq, Wk, Wv = (0.02 * np.random.randn(n, D) for n in (V, D, D, D))
Wo = 0.02 * np.random.randn(D, V)


def softmax(z):
    e = np.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


for step in range(300):
    x = E[ids]
    q, k, v = x @ Wq, x @ Wk, x @ Wv
    scores = q @ k.transpose(0, 2, 1) / np.sqrt(D)
    A = softmax(np.where(np.tri(T) > 0, scores, -1e9))
    h = x + A @ v
    p = softmax(h @ Wo)
    loss = -np.log(np.take_along_axis(p, targets[..., None], -1)).mean()

    dlogits = (p - np.eye(V)[targets]) / (B * T)
    dWo = np.einsum("btd,btv->dv", h, dlogits)
    dh = dlogits @ Wo.T
    dA = dh @ v.transpose(0, 2, 1)
    dv = A.transpose(0, 2, 1) @ dh
    dscores = A * (dA - (dA * A).sum(axis=-1, keepdims=True))
    dscores = dscores / np.sqrt(D)
    dq = dscores @ k
    dk = dscores.transpose(0, 2, 1) @ q
    dx = dh + dq @ Wq.T + dk @ Wk.T + dv @ Wv.T
    dE = np.zeros_like(E)
    np.add.at(dE, ids, dx)
    dWq, dWk, dWv = (np.tensordot(x, d, ([0, 1], [0, 1])) for d in (dq, dk, dv))
    for P, G in zip((E, Wq, Wk, Wv, Wo), (dE, dWq, dWk, dWv, dWo)):
        P -= 0.1 * (G + 0.01 * P)
