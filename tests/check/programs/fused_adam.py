import torch

X, Y = torch.randn(20, 3), torch.randn(20, 1)
W1, W2 = torch.randn(3, 5), torch.randn(5, 1)
moments = [(torch.zeros_like(W), torch.zeros_like(W)) for W in (W1, W2)]
for t in range(1, 1000):
    h = torch.tanh(X @ W1)
    error = h @ W2 - Y
    loss = error.pow(2).mean()
    gradients = X.T @ (error @ W2.T * (1 - h * h)) / 10, h.T @ error / 10
    for W, g, (m, v) in zip((W1, W2), gradients, moments):
        m.mul_(0.9).add_(g, alpha=0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        W.addcdiv_(m, v.sqrt().add_(1e-8), value=-0.01)
