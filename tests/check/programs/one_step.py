from math import exp

x, target = 0.7, 0.2
w1, w2, b = 0.15, -0.4, 0.35
h = 1 / (1 + exp(-(w1 * x + b)))
out = w2 * h
E = (out - target) ** 2 / 2
dw2 = (out - target) * h
db = (out - target) * w2 * h * (1 - h)
dw1 = db * x
print(w1 - 0.5 * dw1, w2 - 0.5 * dw2, b - 0.5 * db)
