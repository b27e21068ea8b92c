"""Small networks with the structure of those that the partitioner is for."""

import torch
import torch.nn.functional as F
from ryzen.tools import Net
from torch import nn


def autoencoder():
    """Group norms, SiLU, a padded downsampler, one head of attention, and half of the channels."""

    def forward(m, x):
        x = m.first(x)
        x = (x + m.conv(F.silu(m.norm(x)))) / 1.0
        x = m.down(F.pad(x, (0, 1, 0, 1)))
        tokens = m.token_norm(x.flatten(2)).transpose(1, 2)
        q, k, v = (layer(tokens)[:, None] for layer in (m.q, m.k, m.v))
        attended = m.out(F.scaled_dot_product_attention(q, k, v)[:, 0])
        return m.last(x + attended.transpose(1, 2).reshape(x.shape)).chunk(2, 1)[0]

    return Net(
        forward,
        first=nn.Conv2d(3, 16, 3, padding=1),
        norm=nn.GroupNorm(4, 16),
        conv=nn.Conv2d(16, 16, 3, padding=1),
        down=nn.Conv2d(16, 32, 3, stride=2),
        token_norm=nn.GroupNorm(8, 32),
        last=nn.Conv2d(32, 8, 1),
        **{name: nn.Linear(32, 32) for name in ("q", "k", "v", "out")},
    )


def transformer(width=32, heads=4):
    """A block of a diffusion transformer: adaLN, attention, a gate and a feed-forward layer."""

    def forward(m, x, e):
        shift, scale, gate, shift2, scale2, gate2 = m.ada(F.silu(e)).chunk(6, dim=1)
        h = m.norm(x) * (1 + scale[:, None]) + shift[:, None]
        q, k, v = (f(h).view(x.shape[0], -1, heads, width // heads) for f in (m.q, m.k, m.v))
        h = F.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (q, k, v)))
        x = x + gate[:, None] * m.out(h.transpose(1, 2).flatten(2))
        h = m.norm(x) * (1 + scale2[:, None]) + shift2[:, None]
        return x + gate2[:, None] * m.down(F.gelu(m.up(h)))

    return Net(
        forward,
        ada=nn.Linear(width, 6 * width),
        norm=nn.LayerNorm(width, elementwise_affine=False),
        up=nn.Linear(width, 2 * width),
        down=nn.Linear(2 * width, width),
        **{name: nn.Linear(width, width) for name in ("q", "k", "v", "out")},
    )


def resnet18(width=64, classes=1000):
    def block(inputs, outputs, stride):
        def conv(inputs, size, stride):
            layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
            return nn.Sequential(layer, nn.BatchNorm2d(outputs))

        return Net(
            lambda m, x: F.relu(m.second(F.relu(m.first(x))) + m.shortcut(x)),
            first=conv(inputs, 3, stride),
            second=conv(outputs, 3, 1),
            shortcut=conv(inputs, 1, stride) if stride > 1 else nn.Identity(),
        )

    layers = [nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    layers += [nn.MaxPool2d(3, 2, 1), block(width, width, 1), block(width, width, 1)]
    for n in width, 2 * width, 4 * width:
        layers += [block(n, 2 * n, 2), block(2 * n, 2 * n, 1)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes)]
    return Net(lambda m, x: m.layers(x), layers=nn.Sequential(*layers))


def unet():
    """A time embedding added to an image, doubling, and a skip connection."""

    def forward(m, x, t):
        x = m.first(x) + m.time(F.silu(t))[:, :, None, None]
        y = F.interpolate(m.down(F.silu(x)), scale_factor=2.0)
        return F.pixel_shuffle(m.last(torch.cat([x, y], 1)), 2)

    return Net(
        forward,
        first=nn.Conv2d(4, 16, 3, padding=1),
        time=nn.Linear(8, 16),
        down=nn.Conv2d(16, 8, 3, 2, 1),
        last=nn.Conv2d(24, 12, 3, padding=1),
    )
