import onnx_ir as ir


def simplify(model: ir.Model) -> None:
    pass


def tune_for_cpu(model: ir.Model) -> None:
    pass
