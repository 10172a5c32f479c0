import numpy as np

G, D = np.random.randn(2, 3), np.random.randn(3, 1)
for step in range(5000):
    real, noise = np.random.rand(8, 3), np.random.randn(8, 2)
    fake = np.tanh(noise @ G)
    on_real, on_fake = (1 / (1 + np.exp(-x @ D)) for x in (real, fake))
    critic_loss = -np.mean(np.log(on_real) + np.log(1 - on_fake))
    D -= 0.1 * (real.T @ (on_real - 1) + fake.T @ on_fake) / 8

    fooled = 1 / (1 + np.exp(-fake @ D))
    maker_loss = -np.mean(np.log(fooled))
    dfake = (fooled - 1) @ D.T / 8
    G -= 0.1 * noise.T @ (dfake * (1 - fake**2))
