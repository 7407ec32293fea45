"""Models with WHILE and IF, in the forms that the converter gives them."""

from functools import partial

import numpy as np

from tests.support.builder import Case, random_values
from tests.support.layers import binary, dense, source


def scalar(graph, type="int32"):
    return graph.tensor((), type)


def loop(m, variables, trips, step):
    """`step(body, counter, *variables)` gives the new variables. `trips` may be the last of them."""
    test, body, carried = m.subgraph(), m.subgraph(), [m.constant(0), *variables]
    for graph in (test, body):
        graph.inputs = [graph.like(tensor) for tensor in carried]
    limit = test.constant(trips) if isinstance(trips, int) else test.inputs[-1]
    test.outputs = [test.op("LESS", [test.inputs[0], limit], scalar(test, "bool"))]
    body.outputs = [body.op("ADD", [body.inputs[0], body.constant(1)], scalar(body)), *step(body, *body.inputs)]
    indices = {"cond_subgraph_index": test.index, "body_subgraph_index": body.index}
    return m.op("WHILE", carried, [m.like(tensor) for tensor in carried], **indices)[1:]


def collect_by_slices(body, counter, history, row):
    def cut(begin, size):
        operands = [
            body.op("PACK", [part, body.constant(rest)], body.tensor((2,), "int32"), values_count=2)
            for part, rest in ((begin, 0), (size, -1))
        ]
        part = body.like(history, (1, row.shape[1]))
        part.signature = (-1, row.shape[1])
        return body.op("SLICE", [history, *operands], part)

    after = body.op("ADD", [counter, body.constant(1)], scalar(body))
    parts = [cut(body.constant(0), counter), row, cut(after, body.constant(-1))]
    return body.op("CONCATENATION", parts, body.like(history), axis=0)


def collect_by_update(body, counter, history, row):
    start = body.op("PACK", [counter, body.constant(0)], body.tensor((2,), "int32"), values_count=2)
    return body.op("DYNAMIC_UPDATE_SLICE", [history, row, start], body.like(history))


def recurrent(m, rng, type="int8", steps=5, units=6, collect=None):
    def step(body, counter, sequence, hidden, history):
        x = body.op("GATHER", [sequence, counter], body.like(sequence, (1, 3)))
        total = binary(body, rng, dense(body, rng, x, units), "ADD", dense(body, rng, hidden, units))
        hidden = body.op("TANH", [total], body.like(hidden))
        return sequence, hidden, collect(body, counter, history, hidden) if collect else history

    scale = [1 / 128] if type == "int8" else []
    starts = [m.constant(random_values(rng, (rows, units), type), *scale) for rows in (1, steps)]
    return loop(m, [source(m, rng, (steps, 1, 3), type), *starts], steps, step)[1:]


def branches(m, rng, type="int8", is_known=False):
    x, level = source(m, rng, (1, 5), type), m.input((), "float32")
    flag = m.op(
        "GREATER",
        [m.constant(np.array(-1, np.float32)) if is_known else level, m.constant(np.array(0, np.float32))],
        scalar(m, "bool"),
    )
    graphs = m.subgraph(), m.subgraph()
    for graph in graphs:
        graph.inputs = [graph.like(x)]
        graph.outputs = [dense(graph, rng, graph.inputs[0], 4), graph.op("RELU", graph.inputs, graph.like(x))]
    indices = {"then_subgraph_index": graphs[0].index, "else_subgraph_index": graphs[1].index}
    return m.op("IF", [flag, x], [m.like(tensor) for tensor in graphs[0].outputs], **indices)


CONTROL_CASES = [
    Case("while_int8", recurrent),
    Case("while_slices", partial(recurrent, type="float32", steps=3, collect=collect_by_slices)),
    Case("while_update", partial(recurrent, collect=collect_by_update)),
    Case("if_int8", branches),
    Case("if_float", partial(branches, type="float32")),
    Case("if_known", partial(branches, is_known=True)),
]
