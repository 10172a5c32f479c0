"""Layers made of other layers. Each applies the chain rule to one way of connecting them."""

from zoo.layers.base import Cache, Key, Layer, Params, Tree, split


def chain(*layers: Layer, name: str = "chain") -> Layer:
    """Applies layers one after another. Its parameters are a list with an entry per layer."""

    def init(key: Key) -> Params:
        return [layer.init(k) for layer, k in zip(layers, split(key, len(layers)), strict=True)]

    def forward(params: Params, x: Tree, key: Key) -> tuple[Tree, Cache]:
        caches = []
        for layer, p, k in zip(layers, params, split(key, len(layers)), strict=True):
            x, cache = layer.forward(p, x, k)
            caches.append(cache)
        return x, caches

    def backward(params: Params, caches: Cache, dy: Tree) -> tuple[Params, Tree]:
        dparams = []
        for layer, p, cache in reversed(list(zip(layers, params, caches, strict=True))):
            dp, dy = layer.backward(p, cache, dy)
            dparams.append(dp)
        return dparams[::-1], dy

    return Layer(init, forward, backward, name)
