import pytest

import tflkit
from tests.support.files import saved
from tflkit.generated import tflite as schema
from tflkit.ir.verifier import verify


@pytest.fixture
def source(tmp_path):
    return lambda *sketches, **parts: saved(tmp_path / "model.tflite", *sketches, **parts)


@pytest.fixture(params=[tflkit.load, tflkit.convert], ids=["load", "convert"])
def rewritten(request, source):
    """The tables of a sketched file after a trip through tflkit, with and without passes."""

    def trip(*sketches, **parts):
        model = request.param(source(*sketches, **parts))
        verify(model.module)
        return schema.ModelT.InitFromPackedBuf(bytes(model))

    return trip
