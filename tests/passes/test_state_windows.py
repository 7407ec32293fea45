"""A streaming model's windows move on in place, and whatever only looks like one is left alone."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.nodes import graph_of, node, noise, tensor
from tests.support.targets import check_graph
from tinyq.ops.elementwise import Lookup
from tinyq.ops.movement import Concatenate, Push, Reshape, Strided
from tinyq.passes.state_windows import keep_state_in_place
from tinyq.reference import Reference


def streaming(batch=1, past=5, new=1, width=6, saves_window=False, first_saved=None):
    """Reads a variable, joins new rows to it, saves the rows from `first_saved` on, and maps the window."""
    rng = np.random.default_rng(past)

    def rows(source, first, count):
        shape = (batch, count, width)
        return node(Strided(first * width, shape, (source.shape[1] * width, width, 1)), [source], tensor(shape))

    shape = (batch, past + new * saves_window, width)
    variable = replace(tensor(shape), initial=noise(rng, shape, np.int8))
    nodes = [node(Reshape(), [variable], tensor(shape))]
    nodes += [rows(nodes[0].output, new, past)] * saves_window
    window = tensor((batch, past + new, width))
    nodes.append(node(Concatenate(batch), [nodes[-1].output, tensor((batch, new, width))], window))
    nodes += [rows(window, new if first_saved is None else first_saved, past)] * (not saves_window)
    nodes.append(node(Reshape(), [nodes[-1].output], variable))
    return [*nodes, node(Lookup(noise(rng, 256, np.int8), window.dtype), [window], tensor(window.shape))]


def rewritten(graph):
    result, rng = keep_state_in_place({"run": graph})["run"], np.random.default_rng(0)
    inputs = [noise(rng, (9, *t.shape), t.dtype) for t in graph.inputs]
    np.testing.assert_equal(Reference(result).run(inputs), Reference(graph).run(inputs))
    return [type(n.op) for n in result.nodes]


@pytest.mark.parametrize("options", [{}, {"saves_window": True}, {"batch": 3, "new": 2}, {"past": 1, "new": 4}])
def test_one_push_replaces_the_copies(options):
    assert rewritten(graph_of(streaming(**options))) == [Push, Lookup]


def test_a_window_that_is_an_output_is_copied_out():
    nodes = streaming()
    assert rewritten(graph_of(nodes, nodes[-1].inputs)) == [Push, Reshape]


@pytest.mark.parametrize(("first", "rows", "pushes"), [(2, 4, 2), (0, 6, 2), (2, 3, 1), (5, 1, 1)])
def test_slices_that_end_with_the_newest_row_are_windows_of_their_own(first, rows, pushes):
    *nodes, reader = streaming()
    parts = Strided(0, (1, 6, 2), (0, 6, 1)), Strided(6 * first + 2, (1, rows, 4), (0, 6, 1))
    slices = [node(op, reader.inputs, tensor(op.shape)) for op in parts]
    readers = [node(reader.op, each.outputs, tensor(each.output.shape)) for each in slices]
    assert rewritten(graph_of([*nodes, *slices, *readers], [each.output for each in readers])).count(Push) == pushes


def test_other_uses_of_a_variable_keep_it():
    assert Push not in rewritten(graph_of(streaming(new=2, first_saved=1)))
    nodes = streaming()
    late_reader = replace(nodes[-1], inputs=nodes[0].outputs, outputs=(tensor(nodes[0].output.shape),))
    assert Push not in rewritten(graph_of([*nodes, late_reader], [nodes[-1].output, late_reader.output]))
    shared = graph_of(nodes)
    assert keep_state_in_place({"run": shared, "train": shared})["run"].state == shared.state


@pytest.mark.parametrize("target", ["cortex-m7", "d45", "portable"])
def test_windows_move_onto_themselves_exactly(target):
    """By less than a trip of the copying loop, by an odd distance, and by more."""
    parts = [streaming(past=70, width=1), streaming(batch=2, past=20, width=4), streaming(past=4, width=45)]
    graph = graph_of([n for part in parts for n in part], [part[-1].output for part in parts])
    program = check_graph(graph, target, samples=6)
    assert program.state_bytes == 72 + 168 + 228
