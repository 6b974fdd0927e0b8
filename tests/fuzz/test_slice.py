"""A seeded slice of the fuzzing, which needs no atheris."""

import random
from contextlib import suppress
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tflkit
from tests.fuzz.cases import KINDS, Case, attempt
from tests.fuzz.harvest import cases_in
from tests.fuzz.mutations import mutated, scrambled
from tests.support import keras_models, oracle

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
BUDGETS = b'max-size = "2 MiB"\n[[models]]\npath = "a.tflite"\nsource = "a"\ninputs = {x = [1, 2]}\nruntime = 2.10\n'
TRIALS = 60


def varied(x):
    y = tf.nn.max_pool2d(tf.nn.conv2d(x, np.ones((3, 3, 2, 4), np.float32), 1, "SAME"), 2, 2, "VALID")
    first, second = tf.split(tf.reshape(tf.transpose(y, [0, 3, 1, 2]), [tf.shape(x)[0], -1]), 2, axis=1)
    return tf.while_loop(
        lambda z: tf.reduce_sum(z) < 9, lambda z: [tf.pad(z[:, 1:], [[0, 0], [0, 1]]) + second], [first]
    )


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("seeds"), np.ones((1, 4, 4, 2), np.float32)
    (folder / "graph.pb").write_bytes(
        oracle.trace(varied, image, unknown=(0,)).graph.as_graph_def().SerializeToString()
    )
    tflkit.convert(folder / "graph.pb").save(folder / "model.tflite")
    layers = [keras.layers.Conv2D(2, 3), keras.layers.Reshape((2, 4)), keras.layers.GRU(2)]
    model = keras.Sequential([keras.Input(image.shape[1:]), *layers])
    for suffix in ("keras", "h5"):
        keras_models.saved(model, folder / f"model.{suffix}")
    cases = [case for path in (DIGITS, *sorted(folder.iterdir())) for case in cases_in(path)]
    return [*cases, Case.of("budget", BUDGETS)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_damage_ends_in_our_own_error(tmp_path, seeds, kind):
    dice, own = random.Random(0), [seed for seed in seeds if seed.kind == kind]
    assert all(attempt(seed, tmp_path / "sound") for seed in own)
    damaged = (mutated(dice.choice(own), dice, partial(scrambled, random=dice)) for _ in range(TRIALS))
    assert not all([attempt(case, tmp_path / str(number)) for number, case in enumerate(damaged)])  # noqa: C419


@pytest.mark.parametrize("name", ["variables/variables.index", "variables/variables.data-00000-of-00001"])
def test_a_damaged_checkpoint_never_yields_another_model(tmp_path, name):
    dice, sound, want = random.Random(0), Case.of_folder("checkpoint", DIGITS), bytes(tflkit.convert(DIGITS))
    unharmed = 0  # where the damage fell on bytes that the model does not need
    for number in range(TRIALS):
        case = sound._replace(files={**sound.files, name: scrambled(sound.files[name], dice)})
        with suppress(tflkit.SourceError):
            assert bytes(tflkit.convert(case.written(tmp_path / str(number)))) == want
            unharmed += 1
    assert unharmed < TRIALS / 2
