"""Feed-forward layers, in the conventions of CS231n."""

import numpy as np


def affine_forward(x, w, b):
    return x.reshape(len(x), -1) @ w + b, (x, w)


def affine_backward(dout, cache):
    x, w = cache
    return (dout @ w.T).reshape(x.shape), x.reshape(len(x), -1).T @ dout, dout.sum(0)


def relu_forward(x):
    return np.maximum(x, 0), x


def relu_backward(dout, x):
    return dout * (x > 0)


def sigmoid_forward(x):
    s = 1 / (1 + np.exp(-x))
    return s, s


def sigmoid_backward(dout, s):
    return dout * s * (1 - s)


def tanh_forward(x):
    t = np.tanh(x)
    return t, t


def tanh_backward(dout, t):
    return dout * (1 - t**2)


def affine_relu_forward(x, w, b):
    z, cache = affine_forward(x, w, b)
    return relu_forward(z)[0], (cache, z)


def affine_relu_backward(dout, cache):
    return affine_backward(relu_backward(dout, cache[1]), cache[0])


def normalize(x, axis):
    centered = x - x.mean(axis, keepdims=True)
    std = np.sqrt((centered**2).mean(axis, keepdims=True) + 1e-5)
    return centered / std, std


def through_normalize(dxhat, xhat, std, axis):
    along_xhat = xhat * (dxhat * xhat).mean(axis, keepdims=True)
    return (dxhat - dxhat.mean(axis, keepdims=True) - along_xhat) / std


def batchnorm_forward(x, gamma, beta, bn_param):
    xhat, std = normalize(x, 0)
    bn_param["running_mean"] = 0.9 * bn_param.get("running_mean", 0) + 0.1 * x.mean(0)
    return gamma * xhat + beta, (xhat, std, gamma)


def batchnorm_backward(dout, cache):
    xhat, std, gamma = cache
    dxhat = dout * gamma
    dstd = -(dxhat * xhat).sum(0) / std
    dcentered = dxhat / std + dstd * xhat / len(xhat)
    return dcentered - dcentered.mean(0), (dout * xhat).sum(0), dout.sum(0)


def batchnorm_backward_alt(dout, cache):
    xhat, std, gamma = cache
    return through_normalize(dout * gamma, xhat, std, 0), (dout * xhat).sum(0), dout.sum(0)


def layernorm_forward(x, gamma, beta, ln_param):
    xhat, std = normalize(x, 1)
    return gamma * xhat + beta, (xhat, std, gamma)


def layernorm_backward(dout, cache):
    xhat, std, gamma = cache
    return through_normalize(dout * gamma, xhat, std, 1), (dout * xhat).sum(0), dout.sum(0)


def spatial_batchnorm_forward(x, gamma, beta, bn_param):
    rows = x.transpose(0, 2, 3, 1)
    out, cache = batchnorm_forward(rows.reshape(-1, len(gamma)), gamma, beta, bn_param)
    return out.reshape(rows.shape).transpose(0, 3, 1, 2), cache


def spatial_batchnorm_backward(dout, cache):
    rows = dout.transpose(0, 2, 3, 1)
    dx, dgamma, dbeta = batchnorm_backward(rows.reshape(-1, dout.shape[1]), cache)
    return dx.reshape(rows.shape).transpose(0, 3, 1, 2), dgamma, dbeta


def spatial_groupnorm_forward(x, gamma, beta, G, gn_param):
    xhat, std = normalize(x.reshape(len(x), G, -1), 2)
    return gamma * xhat.reshape(x.shape) + beta, (xhat, std, gamma)


def spatial_groupnorm_backward(dout, cache):
    xhat, std, gamma = cache
    dx = through_normalize((dout * gamma).reshape(xhat.shape), xhat, std, 2)
    dgamma = (dout * xhat.reshape(dout.shape)).sum((0, 2, 3), keepdims=True)
    return dx.reshape(dout.shape), dgamma, dout.sum((0, 2, 3), keepdims=True)


def dropout_forward(x, param):
    mask = (np.random.rand(*x.shape) < param["p"]) / param["p"]
    return x * mask, mask


def dropout_backward(dout, mask):
    return dout * mask


def windows(side, f, stride):
    steps = range((side - f) // stride + 1)
    spans = [slice(i * stride, i * stride + f) for i in steps]
    return len(steps), [(i, j, np.s_[:, :, spans[i], spans[j]]) for i in steps for j in steps]


def conv_forward_naive(x, w, b, conv_param):
    pad = conv_param["pad"]
    padded = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    side, places = windows(padded.shape[2], w.shape[2], conv_param["stride"])
    out = np.zeros((len(x), len(w), side, side))
    for i, j, window in places:
        out[:, :, i, j] = np.einsum("nchw,fchw->nf", padded[window], w) + b
    return out, (padded, w, pad, places)


def conv_backward_naive(dout, cache):
    padded, w, pad, places = cache
    dpadded, dw = np.zeros_like(padded), np.zeros_like(w)
    for i, j, window in places:
        dpadded[window] += np.einsum("nf,fchw->nchw", dout[:, :, i, j], w)
        dw += np.einsum("nf,nchw->fchw", dout[:, :, i, j], padded[window])
    return dpadded[:, :, pad:-pad, pad:-pad], dw, dout.sum((0, 2, 3))


def max_pool_forward_naive(x, pool_param):
    side, places = windows(x.shape[2], pool_param["pool_height"], pool_param["stride"])
    out = np.zeros((*x.shape[:2], side, side))
    for i, j, window in places:
        out[:, :, i, j] = x[window].max(axis=(2, 3))
    return out, (x, places)


def max_pool_backward_naive(dout, cache):
    x, places = cache
    dx = np.zeros_like(x)
    for i, j, window in places:
        is_largest = x[window] == x[window].max(axis=(2, 3), keepdims=True)
        dx[window] += is_largest * dout[:, :, i, j, None, None]
    return dx
