"""Other ways to compute an op. Each is tried only on a node that the destination refuses as it is."""

from tflkit.targets.forms import arithmetic, axes, detours, integers, layers, movement

FORMS = (*movement.FORMS, *axes.FORMS, *detours.FORMS, *layers.FORMS, *arithmetic.FORMS, *integers.FORMS)
