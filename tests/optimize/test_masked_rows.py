import numpy as np

from support.rewriting import assert_equivalent, assert_left_alone, changed, optimized, parse, random_feeds

ATTENTION = """(float[2, 5, S] scores, float[2, S, 3] values) => (float[2, 5, 3] y) <float zero = {0}> {
    weights = Softmax<axis=-1>(scores)  lost = IsNaN(weights)  kept = Where(lost, zero, weights)
    y = MatMul(kept, values)
}"""


def test_rows_without_a_softmax_are_still_cleared():
    model = parse(ATTENTION)
    result, feeds = optimized(model), random_feeds(model, S=20)
    feeds["scores"][0, 0], feeds["scores"][0, 1, :7] = -np.inf, -np.inf
    feeds["scores"][1, 2, 13], feeds["scores"][1, 3, 19] = np.nan, np.inf
    assert result.graph.node[-1].op_type == "Where"
    [y] = assert_equivalent(model, result, random_feeds(model, S=0), feeds)
    assert not y[0, 0].any() and y[0, 1].all()


def test_a_softmax_along_another_axis_stays():
    assert_left_alone(parse(changed(ATTENTION, "axis=-1", "axis=1")))
