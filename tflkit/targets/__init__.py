"""Where a model is to run: what each back end takes, and rewrites towards that."""

from importlib import import_module

from tflkit.errors import unknown_name
from tflkit.targets.target import Target

_MODULES = {"cpu": "cpu", "gpu": "gpu", "micro": "micro", "ethos-u": "ethos_u", "edgetpu": "edge_tpu"}


def target_named(name: str) -> Target:
    """Letter case, spaces and hyphens do not matter."""
    for known, module in _MODULES.items():
        if _letters(known) == _letters(name):
            target: Target = import_module(f"tflkit.targets.{module}").TARGET
            return target
    raise unknown_name("target", name, _MODULES)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
