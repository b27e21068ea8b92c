"""Says so if the installed ONNX Runtime is one that is known to give wrong answers."""

import onnxruntime

_SOUND = (1, 32)  # an Intel Mac has nothing after 1.23


def version_warnings() -> list[str]:
    version = onnxruntime.__version__
    if tuple(map(int, version.split(".")[:2])) >= _SOUND:
        return []
    return [
        f"ONNX Runtime {version} is older than offchip is tested with. 1.23 is wrong for some"
        " padded average poolings, for a layer norm of values with a large mean, and for NaN in a"
        " sort or in erf. An integer division by zero ends its process."
    ]
