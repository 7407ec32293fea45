import numpy as np
import pytest

from tests.support.builder import ModelBuilder
from tests.support.layers import dense, move
from tests.support.product import command, residual_model, saved


def unrolled(steps):
    m, rng = ModelBuilder(), np.random.default_rng(0)
    x = m.input((1, 8), "int8", 1 / 128)
    total = dense(m, rng, x, 8)
    _, (_, *constants), *_ = m.operators.pop()
    for _ in range(steps):
        x = m.op("TANH", [m.op("FULLY_CONNECTED", [x, *constants], m.like(total))], m.like(x))
        x = move(m, rng, x, "RESHAPE", x.shape, x.shape)
    return m.finish(m.op("TANH", [dense(m, rng, x, 8)], m.like(x)))


def rows(text):
    return [line.replace(",", "").split() for line in text.split("Total")[0].splitlines() if line.strip()[:1].isdigit()]


@pytest.mark.parametrize("name", ["inspect", "profile"])
def test_steps_share_rows_and_free_layers_have_none(tmp_path, name):
    path = saved(tmp_path, unrolled(5))
    text = command(name, path).out
    short, full = rows(text), rows(command(name, path, "--all-layers").out)
    assert [row[0] for row in short] == ["0", "1", "15", "16"] and len(full) == 17
    assert short[0][1:3] == ["FULLY_CONNECTED", "x5"] and "5 layers with no cost (RESHAPE)" in text
    column = 3 if name == "inspect" else 2  # MACs, or instructions
    assert int(short[0][column + 1]) == sum(int(row[column]) for row in full[:15:3])


def test_like_layers_with_weights_of_their_own_keep_their_rows(tmp_path):
    text = command("inspect", saved(tmp_path, residual_model(4))).out
    assert len(rows(text)) == 12 and "--all-layers" not in text
