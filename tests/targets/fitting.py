from tests.support.graphs import build, finished
from tflkit import passes
from tflkit.targets.destination import Destination


def fitted(function, *inputs, target="cpu", runtime=None):
    """The model of `function` after the rewrites for a destination."""
    model = finished(build(function, *inputs))
    destination = Destination.of(target, runtime, (), integer_only=False)
    passes.Pipeline(model.module).run(destination.last_passes())
    model.placement = destination.finish(model.module)
    return model
