import torch


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * torch.sigmoid(z)

    @staticmethod
    def backward(ctx, upstream):
        (z,) = ctx.saved_tensors
        s = torch.sigmoid(z)
        return upstream * (s + z * s * (1 - s))


X, W = torch.randn(8, 3), torch.randn(3, 2, requires_grad=True)
optimizer = torch.optim.SGD([W], 0.1)
for step in range(10**6):
    optimizer.zero_grad()
    Swish.apply(X @ W).square().mean().backward()
    optimizer.step()
