import numpy as np
from scipy.optimize import minimize

X, y = np.random.randn(20, 3), np.random.rand(20).round()


def cost_and_gradient(theta, strength):
    h = 1 / (1 + np.exp(-X @ theta))
    J = -np.mean(y * np.log(h) + (1 - y) * np.log(1 - h)) + strength / 2 * theta[1:] @ theta[1:]
    gradient = X.T @ (h - y) / len(y)
    gradient[1:] += strength * theta[1:]
    return J, gradient


print(minimize(cost_and_gradient, np.zeros(3), args=(0.1,), jac=True).x)
