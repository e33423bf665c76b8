"""Everything that needs an NVIDIA GPU, each part checked against the CPU."""


class Failed(Exception):
    """A check found a fault."""


class LeftOut(Exception):
    """This machine lacks something that a part may do without, such as TensorRT."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Failed(fault)
