import math
import random

data = [([0.1, 0.9], [1]), ([0.8, 0.7], [0]), ([0.9, 0.2], [1]), ([0.2, 0.1], [0])]
sizes = [2, 3, 1]
W = [[[random.uniform(-1, 1) for _ in range(n)] for _ in range(k)] for n, k in zip(sizes, sizes[1:])]
b = [[0] * k for k in sizes[1:]]


def dsigmoid(a):
    return a * (1 - a)


def forward(x):
    acts = [x]
    for rows, biases in zip(W, b):
        sums = [sum(w * a for w, a in zip(row, acts[-1])) + c for row, c in zip(rows, biases)]
        acts.append([1 / (1 + math.exp(-z)) for z in sums])
    return acts


epoch = 0
while epoch < 100000:
    total = 0
    for x, y in data:
        acts = forward(x)
        total += sum((a - t) ** 2 for a, t in zip(acts[2], y)) / 2
        top = [(a - t) * dsigmoid(a) for a, t in zip(acts[2], y)]
        hidden = []
        for j in range(3):
            error = 0.0
            for k in range(1):
                error += W[1][k][j] * top[k]
            hidden.append(error * dsigmoid(acts[1][j]))
        for l, deltas in enumerate([hidden, top]):
            for j, delta in enumerate(deltas):
                for i in range(sizes[l]):
                    W[l][j][i] -= 0.5 * delta * acts[l][i]
                b[l][j] -= 0.5 * delta
    epoch += 1
    print(f"loss {total:.4f}")
