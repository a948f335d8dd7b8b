"""This module builds small networks of well-known families, with random weights."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Wired(nn.Module):  # type: ignore[misc]
    """A `Wired` module calls a function with its input and its parts."""

    def __init__(self, wiring: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.wiring(x, *self.parts)


def _skip(*layers: nn.Module) -> nn.Module:
    return Wired(lambda x, body: x + body(x), nn.Sequential(*layers))


def _permute(*order: int) -> nn.Module:
    return Wired(lambda x: x.permute(order))


def _conv(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    return nn.Sequential(layer, nn.ReLU())


def _classifier(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


def _perceptron(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def _patches(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, width, 2, 2), nn.Flatten(2), _permute(0, 2, 1))


def inception() -> nn.Module:
    def block(inputs: int, width: int) -> nn.Module:
        towers = [nn.Sequential(_conv(inputs, width), _conv(width, width, n)) for n in (3, 5)]
        pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), _conv(inputs, width))
        branches = _conv(inputs, width), *towers, pooled
        return Wired(lambda x, *parts: torch.cat([part(x) for part in parts], 1), *branches)

    body = _conv(3, 16, 3, 2), block(16, 8), nn.AvgPool2d(2), block(32, 16)
    return nn.Sequential(*body, _classifier(64))


def shufflenet() -> nn.Module:
    def shuffled(x: Tensor, branch: nn.Module) -> Tensor:
        kept, changed = x.chunk(2, 1)
        joined = torch.cat([kept, branch(changed)], 1)
        return joined.view(1, 2, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)

    def unit(half: int) -> nn.Module:
        layers = _conv(half, half), _conv(half, half, 3, groups=half), _conv(half, half)
        return Wired(shuffled, nn.Sequential(*layers))

    body = _conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1), unit(12), _conv(24, 48, 3, 2, 4), unit(24)
    return nn.Sequential(*body, _classifier(48))


def convnext() -> nn.Module:
    def block(width: int) -> nn.Module:
        mixing = nn.Conv2d(width, width, 7, padding=3, groups=width)
        last = _permute(0, 2, 3, 1), nn.LayerNorm(width), _perceptron(width), _permute(0, 3, 1, 2)
        return _skip(mixing, *last)

    body = nn.Conv2d(3, 16, 2, 2), block(16), nn.Conv2d(16, 32, 2, 2), block(32)
    return nn.Sequential(*body, _classifier(32))


def autoencoder() -> nn.Module:
    encoder = _conv(1, 16, 3, 2), _conv(16, 32, 3, 2)
    wider = nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.LeakyReLU(0.1)
    return nn.Sequential(*encoder, *wider, nn.ConvTranspose2d(16, 1, 3, 2, 1, 1), nn.Sigmoid())


def wavenet() -> nn.Module:
    def gated(dilation: int) -> nn.Module:
        convolutions = (nn.Conv1d(16, 16, 2, dilation=dilation) for _ in range(2))
        gate = Wired(lambda x, value, gate: value(x).tanh() * gate(x).sigmoid(), *convolutions)
        return _skip(nn.ConstantPad1d((dilation, 0), 0.0), gate, nn.Conv1d(16, 16, 1))

    return nn.Sequential(nn.Conv1d(1, 16, 1), *map(gated, (1, 2, 4, 8)), nn.Conv1d(16, 2, 1))


def mixer() -> nn.Module:
    across = _skip(nn.LayerNorm(24), _permute(0, 2, 1), _perceptron(64), _permute(0, 2, 1))
    within = _skip(nn.LayerNorm(24), _perceptron(24))
    return nn.Sequential(
        _patches(24), across, within, Wired(lambda x: x.mean(1)), nn.Linear(24, 10)
    )


def vision_transformer() -> nn.Module:
    def attend(x: Tensor, *projections: nn.Module) -> Tensor:
        query, key, value = (p(x).view(1, -1, 2, 16).transpose(1, 2) for p in projections)
        shares = torch.softmax(query @ key.transpose(2, 3) / 4, -1)
        return (shares @ value).transpose(1, 2).reshape(x.shape)

    heads = Wired(attend, *(nn.Linear(32, 32) for _ in range(3)))
    attention = _skip(nn.LayerNorm(32), heads, nn.Linear(32, 32))
    encoder = attention, _skip(nn.LayerNorm(32), _perceptron(32))
    return nn.Sequential(_patches(32), *encoder, Wired(lambda x: x[:, 0]), nn.Linear(32, 10))


def super_resolution() -> nn.Module:
    body = _conv(1, 32, 5), _conv(32, 16, 3), nn.Conv2d(16, 4, 3, padding=1), nn.PixelShuffle(2)
    return nn.Sequential(*body)


ARCHITECTURES = {
    inception: (1, 3, 64, 64),
    shufflenet: (1, 3, 64, 64),
    convnext: (1, 3, 32, 32),
    autoencoder: (1, 1, 64, 64),
    wavenet: (1, 1, 512),
    mixer: (1, 3, 16, 16),
    vision_transformer: (1, 3, 16, 16),
    super_resolution: (1, 1, 48, 48),
}
"""Each has the shape of its input."""
