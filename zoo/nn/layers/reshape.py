"""Reshapes columns to images and back. Each direction is the other's backward pass."""

from jaxtyping import Array, Float

from zoo.nn.layers.base import Images, Layer, Shape


def to_images(X: Float[Array, "n m"], shape: Shape) -> Images:
    return X.T.reshape(X.shape[1], *shape)


def to_columns(P: Images) -> Float[Array, "n m"]:
    m, height, width, channels = P.shape
    return P.reshape(m, height * width * channels).T


def images(X: str, P: str, shape: Shape) -> Layer:
    return Layer(
        "reshape",
        X,
        P,
        forward=lambda X: (to_images(X, shape), None),
        backward=lambda dP, cache: (to_columns(dP),),
        equations={P: f"{X} as {'×'.join(map(str, shape))} images"},
        derivatives={f"d{X}": f"d{P} as columns"},
    )


def columns(P: str, A: str, shape: Shape) -> Layer:
    return Layer(
        "reshape",
        P,
        A,
        forward=lambda P: (to_columns(P), None),
        backward=lambda dA, cache: (to_images(dA, shape),),
        equations={A: f"{P} as columns"},
        derivatives={f"d{P}": f"d{A} as {'×'.join(map(str, shape))} images"},
    )
