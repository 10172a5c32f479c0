"""Layers that compose, each with its hand-derived backward pass next to its forward pass."""

from zoo.layers.base import Layer
from zoo.layers.basic import activation, dense
from zoo.layers.combinators import chain

__all__ = ["Layer", "activation", "chain", "dense"]
