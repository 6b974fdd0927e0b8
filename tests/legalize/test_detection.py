import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import floats, integers
from tests.support.oracle import check

raw = tf.raw_ops


def scattered_boxes(*shape):
    corners = np.abs(floats(*shape, 2)) * 0.3
    return np.concatenate([corners, corners + np.abs(floats(*shape, 2, seed=1)) * 0.3 + 0.3], -1)


SCENES = {
    "scattered": (scattered_boxes(40), floats(40)),
    # On a coarse grid there are equal scores, equal, flipped and flat boxes, and overlaps of exactly one half.
    "grid": (integers(60, 4, low=0, high=4, dtype=np.float32), integers(60, low=-1, high=4, dtype=np.float32)),
    "empty": (floats(0, 4), floats(0)),
}
scenes = pytest.mark.parametrize("scene", SCENES)
shapes = pytest.mark.parametrize("unknown", [(), (0,)])


@scenes
@shapes
@pytest.mark.parametrize(("limit", "iou"), [(5, 0.3), (70, 0.5), (70, 0.0), (70, 1.0), (0, 0.5)])
def test_hard(limit, iou, scene, unknown):
    def forms(boxes, scores):
        given = {"boxes": boxes, "scores": scores, "max_output_size": limit, "iou_threshold": iou}
        return [
            raw.NonMaxSuppression(**given),
            raw.NonMaxSuppressionV2(**given),
            raw.NonMaxSuppressionV3(**given, score_threshold=0.0),
            raw.NonMaxSuppressionV4(**given, score_threshold=-0.5, pad_to_max_output_size=True),
            raw.NonMaxSuppressionV5(**given, score_threshold=0.2, soft_nms_sigma=0.0),
        ]

    check(forms, *SCENES[scene], unknown=unknown)


def test_a_huge_limit_costs_no_memory():
    check(lambda boxes, scores: tf.image.non_max_suppression(boxes, scores, 2**31 - 1), *SCENES["grid"], unknown=(0,))


@scenes
@shapes
@pytest.mark.parametrize(("padded", "threshold"), [(False, 0.1), (True, 0.1), (False, -np.inf)])
def test_soft(padded, threshold, scene, unknown):
    def soft(boxes, scores):
        return raw.NonMaxSuppressionV5(
            boxes=boxes,
            scores=scores,
            max_output_size=35,
            iou_threshold=0.3,
            score_threshold=threshold,
            soft_nms_sigma=0.4,
            pad_to_max_output_size=padded,
        )

    check(soft, *SCENES[scene], unknown=unknown)


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_parameters_as_inputs(sigma):
    def both(boxes, scores, limit, iou, threshold, sigma):
        hard = tf.image.non_max_suppression(boxes, scores, limit, iou, threshold)
        return hard, tf.image.non_max_suppression_with_scores(boxes, scores, limit, iou, threshold, sigma)

    check(both, *SCENES["grid"], np.int32(30), *np.float32([0.5, 0.5, sigma]))


def test_scores_that_are_no_numbers():
    boxes, scores = SCENES["scattered"]
    scores = np.concatenate([np.float32([np.nan, np.inf, -np.inf]), scores[3:]])
    check(lambda *given: tf.image.non_max_suppression(*given, 40), boxes, scores)


@pytest.mark.parametrize("unknown", [(), (0, 1)])
def test_combined_without_boxes(unknown):
    check(
        lambda *given: tf.image.combined_non_max_suppression(*given, 3, 5),
        floats(2, 0, 1, 4),
        floats(2, 0, 3),
        unknown=unknown,
    )


@shapes
def test_overlaps(unknown):
    def suppress(overlaps, scores):
        return tf.image.non_max_suppression_overlaps(overlaps, scores, 12, 0.8, -1.0)

    check(suppress, floats(20, 20), floats(20), unknown=unknown and True)


@shapes
def test_padded_in_tiles(unknown):
    def suppress(boxes, scores):
        return tf.image.non_max_suppression_padded(
            boxes, scores, 8, 0.4, 0.0, pad_to_max_output_size=True, tile_size=16
        )

    check(suppress, scattered_boxes(2, 40), floats(2, 40), unknown=unknown)


@pytest.mark.parametrize("unknown", [(), (0,), (0, 1)])
@pytest.mark.parametrize(
    ("box_sets", "per_class", "total", "options"),
    [
        (1, 4, 7, {}),
        (3, 2, 10, {"clip_boxes": False, "score_threshold": 0.9}),
        (3, 2, 10, {"pad_per_class": True}),
        (1, 30, 80, {"iou_threshold": 0.7}),
    ],
)
def test_combined(box_sets, per_class, total, options, unknown):
    def suppress(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, per_class, total, **options)

    check(suppress, scattered_boxes(2, 20, box_sets), floats(2, 20, 3), unknown=unknown)
