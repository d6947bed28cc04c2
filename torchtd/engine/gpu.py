"""Whether this process can use a GPU."""

import warnings
from dataclasses import dataclass

import torch

from torchtd.errors import headline


@dataclass(frozen=True)
class Gpu:
    """What came of trying the GPU. It is true if the GPU can be used.

    Attributes:
        name: the card's name, if torch found a card.
        fault: why it cannot be used, as a clause for a message.
    """

    name: str | None
    fault: str | None

    def __bool__(self) -> bool:
        return self.fault is None


def usable_gpu() -> Gpu:
    """Try a few kernels on the GPU. This starts CUDA, if there is a card.

    Torch calls a card available even if it is full, or is too old for this build of torch.
    """
    name = None
    # Torch gives the cause, such as an old driver, as a warning of many lines.
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            if not torch.cuda.is_available():
                cause = f" ({headline(Warning(warned[0].message))})" if warned else ""
                return Gpu(None, f"torch finds no CUDA GPU{cause}")
            name = torch.cuda.get_device_name()
            ones = torch.ones(2, 2, device="cuda")
            (ones @ ones).sum().item()
        except Exception as error:  # CUDA's failures have no common type.
            card = f"the {name}" if name else "the GPU"
            return Gpu(name, f"torch cannot run on {card} ({headline(error)})")
    return Gpu(name, None)
