"""A quick slice of the campaign, and proof that the judge and the shrinker do their jobs."""

import pytest

from tests.hunt.generator import generate
from tests.hunt.judge import FAULTS, Reference, Verdict, judge
from tests.hunt.shrinker import shrink
from tests.support.graphs import floats
from tests.support.oracle import convert_function

INPUT = "v1 = feed(0, ((3, 4), (1, 4)), 'float32')\n"


@pytest.mark.parametrize("seed", range(200))
def test_random_graph(seed):
    program = generate(seed)
    verdict = judge(program)
    assert verdict.kind not in (*FAULTS, "refused"), f"{verdict}\n{program}"


def test_a_seed_always_gives_the_same_program():
    assert generate(7) == generate(7) != generate(8)


def verdict_on(expression, other):
    """What the judge makes of a model of `other`, offered as one of `expression`."""
    reference = Reference(f"{INPUT}outputs = [{expression}]")
    fault = reference.check(bytes(convert_function(other, floats(3, 4), unknown=(0,))))
    return (fault or reference.verdict()).kind


@pytest.mark.parametrize(
    ("expression", "other", "kind"),
    [
        ("v1 * 3.0", lambda x: x * 3, "right"),
        ("v1 * 3.0", lambda x: x * 3.001, "wrong"),
        ("v1 * 3.0", lambda x: x[:1] * 3, "wrong"),
        ("v1 > 0", lambda x: x, "wrong"),
        ("(v1 + 1e6) - 1e6", lambda x: x, "ill-conditioned"),
        ("v1 / 0.0", lambda x: x * 1e38, "non-finite"),
        ("tf.where(v1 > 0, v1, -inf)", lambda x: x, "wrong"),
    ],
)
def test_the_judge_excuses_only_what_tensorflow_leaves_open(expression, other, kind):
    assert verdict_on(expression, other) == kind


def test_the_shrinker_keeps_only_the_cause():
    def blame_tanh(program):
        return Verdict("wrong" if "tanh" in program else "right")

    program = f"{INPUT}v2 = v1 + 1.0\nv3 = tf.tanh(v2)\nv4 = v3 * v1\noutputs = [v4, v2]"
    lines = shrink(program, Verdict("wrong"), blame_tanh).splitlines()
    assert lines[1:] == ["v3 = tf.tanh(v2)", "outputs = [v3]"]
    assert lines[0].startswith("v2 = feed(")
