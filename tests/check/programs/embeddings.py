import numpy as np

U, M = 0.1 * np.random.randn(9, 3), 0.1 * np.random.randn(12, 3)
ratings = [(u, (5 * u + k) % 12, 1.0 + (u + k) % 5) for k in range(4) for u in range(9)]
for epoch in range(100):
    loss = 0
    for u, m, rating in ratings:
        error = rating - U[u] @ M[m]
        loss += error**2
        user = U[u].copy()
        U[u] += 0.02 * error * M[m]
        M[m] += 0.02 * error * user
