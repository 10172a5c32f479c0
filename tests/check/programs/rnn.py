import numpy as np

text = "the quick brown fox jumps over the lazy dog " * 9
codes = [sorted(set(text)).index(c) for c in text]
V, H, T = len(set(text)), 10, 8
Wx, Wh, Wy = (np.random.randn(*s) * 0.01 for s in ((H, V), (H, H), (V, H)))
bh, by = np.zeros((H, 1)), np.zeros((V, 1))


def loss_and_gradients(inputs, targets, h0):
    xs, hs, ps, loss = {}, {-1: np.copy(h0)}, {}, 0
    for t in range(T):
        xs[t] = np.zeros((V, 1))
        xs[t][inputs[t]] = 1
        hs[t] = np.tanh(Wx @ xs[t] + Wh @ hs[t - 1] + bh)
        scores = np.exp(Wy @ hs[t] + by)
        ps[t] = scores / np.sum(scores)
        loss += -np.log(ps[t][targets[t], 0])
    dWx, dWh, dWy, dbh, dby = map(np.zeros_like, (Wx, Wh, Wy, bh, by))
    dnext = np.zeros_like(h0)
    for t in reversed(range(T)):
        dy = np.copy(ps[t])
        dy[targets[t]] -= 1
        dWy += dy @ hs[t].T
        dby += dy
        dh = Wy.T @ dy + dnext
        dz = (1 - hs[t] * hs[t]) * dh
        dbh += dz
        dWx += dz @ xs[t].T
        dWh += dz @ hs[t - 1].T
        dnext = Wh.T @ dz
    for d in (dWx, dWh, dWy, dbh, dby):
        np.clip(d, -0.5, 0.5, out=d)
    return loss, (dWx, dWh, dWy, dbh, dby), hs[T - 1]


memory = [np.zeros_like(p) for p in (Wx, Wh, Wy, bh, by)]
h, at, smooth = np.zeros((H, 1)), 0, 26.0
while True:
    loss, grads, h = loss_and_gradients(codes[at : at + T], codes[at + 1 : at + T + 1], h)
    smooth = 0.999 * smooth + 0.001 * loss
    for p, g, squares in zip((Wx, Wh, Wy, bh, by), grads, memory):
        squares += g * g
        p += -0.1 * g / np.sqrt(squares + 1e-8)
    at = (at + T) % 300
