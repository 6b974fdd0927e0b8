import json
from pathlib import Path

from click.testing import CliRunner

import tflkit
from tflkit_cli import cli


def list_ops(*arguments):
    return CliRunner().invoke(cli, ["ops", *arguments])


def test_it_lists_rules_but_not_refusals():
    supported = tflkit.supported_ops()
    assert {"Conv2D", "SparseSegmentMean", "While"} <= set(supported["TensorFlow ops"])
    assert {"Dense", "Conv2D"} <= set(supported["Keras layers"])
    assert not {"XlaCallModule", "LookupTableInsertV2", "Svd"} & set(supported["TensorFlow ops"])
    assert json.loads(list_ops("--json").stdout) == supported


def test_words_choose_among_the_names():
    result = list_ops("tf.nn.max_pool")
    assert result.exit_code == 0
    assert "MaxPool3DGrad" in result.stdout
    assert "MaxPooling2D" in result.stdout
    assert "Conv2D" not in result.stdout


def test_a_word_without_a_match_fails():
    result = list_ops("conv2d", "Teleport")
    assert result.exit_code == 1
    assert "named like 'Teleport'" in result.output


def test_the_page_is_current():
    page = Path(__file__).parent.parent / "docs" / "ops.md"
    assert page.read_text(encoding="utf-8") == list_ops("--markdown").stdout, (
        "run `tflkit ops --markdown > docs/ops.md`"
    )
