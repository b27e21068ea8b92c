"""The conversion that offchip is given: coremltools' default, in fp16, for iOS 18."""

from typing import Any

import coremltools as ct
import torch


def convert(model: torch.nn.Module, example: tuple[torch.Tensor, ...], **options: Any) -> Any:
    return ct.convert(
        torch.jit.trace(model.eval(), example, check_trace=False),
        outputs=[ct.TensorType("y")],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
        **options,
    )
