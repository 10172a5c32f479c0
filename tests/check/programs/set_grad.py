import torch

layer, X, Y = torch.nn.Linear(3, 2), torch.randn(8, 3), torch.randn(8, 2)
optimizer = torch.optim.Adam(layer.parameters())
with torch.no_grad():
    for step in range(10**6):
        error = layer(X) - Y
        loss = error.square().mean()
        layer.weight.grad = error.T @ X / 8
        layer.bias.grad = error.mean(0)
        optimizer.step()
