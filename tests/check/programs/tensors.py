import torch
import torch.nn.functional as F

X, Y = torch.randint(5, (12, 2)), torch.randint(5, (12,))
C, W1, b1 = torch.randn(5, 3), torch.randn(6, 8) * 0.1, torch.zeros(8)
W2 = torch.randn(8, 5, dtype=torch.float32) * 0.1
parameters = [C, W1, b1, W2]
for p in parameters:
    p.requires_grad = True
with torch.no_grad():
    for step in range(10000):
        flat = C[X].view(12, -1)
        h = torch.tanh(flat.mm(W1) + b1)
        logits = h @ W2
        loss = F.cross_entropy(logits, Y)
        dlogits = (logits.softmax(dim=1) - F.one_hot(Y, 5).float()) / 12
        dW2 = h.T @ dlogits
        dz = (dlogits @ W2.t()) * (1 - h**2)
        dC = torch.zeros_like(C)
        dC.index_add_(0, X.view(-1), (dz @ W1.T).view(-1, 3))
        for p, grad in zip(parameters, [dC, flat.T @ dz, dz.sum(0), dW2]):
            p.data += -0.1 * grad
        print(loss.item())
