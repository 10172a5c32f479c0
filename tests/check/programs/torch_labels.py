import torch
import torch.nn.functional as F

X, y = torch.randn(20, 4), torch.randint(0, 3, (20,))
W, b = 0.1 * torch.randn(4, 3), torch.zeros(3)
for step in range(100):
    logits = X @ W + b
    loss = F.cross_entropy(logits, y)
    dlogits = (logits.softmax(1) - F.one_hot(y, 3)) / 20
    W -= 0.1 * X.T @ dlogits
    b -= 0.1 * dlogits.sum(0)
