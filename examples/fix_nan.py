"""A transformer block that is right in PyTorch, and returns NaN once it is converted to fp16.

    python fix_nan.py             writes block.mlpackage and inputs.npz
    python fix_nan.py OP [OP...]  the same, with these ops kept in float32

A few channels of its feed-forward layer are large, as in T5, so its gate's product overflows.
`offchip fix` repairs the package. The second form is for the ops that `--suggest-fp32` names.
"""

import re
import sys

import numpy as np
import torch
from torch import nn

TOKENS, WIDTH, HEADS = 16, 64, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.query, self.key, self.value, self.merge = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.gate, self.up = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        with torch.no_grad():
            self.gate.weight[:4] *= 600
            self.up.weight[:4] *= 600

    def forward(self, x):
        q, k, v = (
            layer(x).reshape(1, TOKENS, HEADS, -1).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        weights = (q @ k.transpose(2, 3) * (WIDTH // HEADS) ** -0.5).softmax(-1)
        x = self.first_norm(x + self.merge((weights @ v).transpose(1, 2).reshape(1, TOKENS, -1)))
        return self.second_norm(x + self.down(nn.functional.gelu(self.gate(x)) * self.up(x)))


def convert(keep_float32):
    import coremltools as ct

    def op_selector(op):  # as `offchip check --suggest-fp32` prints it
        name = re.sub("[^a-zA-Z0-9_]", "_", op.name)
        return keep_float32.isdisjoint([name, "op_" + name])

    x = np.random.default_rng(0).standard_normal((1, TOKENS, WIDTH), np.float32)
    np.savez("inputs.npz", x=x)
    ct.convert(
        torch.jit.trace(Block().eval(), torch.from_numpy(x)),
        inputs=[ct.TensorType("x", x.shape, dtype=np.float32)],
        outputs=[ct.TensorType("y", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS17,
        compute_precision=ct.transform.FP16ComputePrecision(op_selector),
    ).save("block.mlpackage")


if __name__ == "__main__":
    convert(set(sys.argv[1:]))
    print("wrote block.mlpackage and inputs.npz")
