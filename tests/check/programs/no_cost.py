import numpy as np


def slope(a):
    return a * (1 - a)


X = np.array([[0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1]])
y = np.array([[0, 1, 1, 0]]).T
first = 2 * np.random.random((3, 5)) - 1
second = 2 * np.random.random((5, 1)) - 1
for turn in range(60000):
    hidden = 1 / (1 + np.exp(-X.dot(first)))
    out = 1 / (1 + np.exp(-hidden.dot(second)))
    miss = y - out
    if turn % 10000 == 0:
        print("Error:", np.mean(np.abs(miss)))
    top = miss * slope(out)
    below = top.dot(second.T) * slope(hidden)
    second += hidden.T.dot(top)
    first += X.T.dot(below)
