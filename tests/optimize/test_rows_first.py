import pytest

from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    exposing,
    optimized,
    parse,
    random_feeds,
)

HEAD = """(float[B, 50, 6] x, float[B, 50] scores, float[1, 50, 4] anchors,
    float[6, 6] w1, float[6] b, float[6, 4] w2) => (float[B, 7, 4] y)
    <int64[1] k = {7}, int64[1] last = {2}, int64[3] repeats = {1, 1, 4}> {
    p = MatMul(x, w1)  s = Add(b, p)  r = Relu(s)  q = MatMul(r, w2)  boxes = Add(q, anchors)
    top, best = TopK(scores, k)  column = Unsqueeze(best, last)  indices = Tile(column, repeats)
    y = GatherElements<axis=1>(boxes, indices)
}"""


def rows_of_products(model):
    rows = {value.name: value.type.tensor_type.shape.dim for value in model.graph.value_info}
    return [rows[node.output[0]][1].dim_value for node in model.graph.node if node.op_type == "MatMul"]


@pytest.mark.parametrize(("exposed", "rows"), [(None, [7, 7]), ("r", [50, 7])])
def test_the_head_runs_on_the_chosen_rows(exposed, rows):
    model = exposing(parse(HEAD), exposed) if exposed else parse(HEAD)
    result = optimized(model)
    assert rows_of_products(result) == rows
    assert_equivalent(model, result, random_feeds(model, B=1), random_feeds(model, B=3))


def test_steps_that_mix_rows_or_have_other_readers_stay():
    assert_left_alone(parse(changed(HEAD, "Add(q, anchors)", "Softmax<axis=1>(q)")))
    assert_left_alone(exposing(parse(HEAD), "boxes"))
