"""Other ways to compute an op. Each is tried only on a node that the destination refuses as it is."""

from tflkit.ir.rewrite import Rule
from tflkit.targets.forms import arithmetic, axes, detours, gpu_workarounds, integers, layers, movement


def forms_for(target: str) -> list[Rule]:
    """In the order in which they are tried."""
    workarounds = gpu_workarounds.FORMS if target == "gpu" else ()
    return [
        *movement.FORMS,
        *axes.FORMS,
        *detours.FORMS,
        *workarounds,
        *layers.FORMS,
        *arithmetic.FORMS,
        *integers.FORMS,
    ]
