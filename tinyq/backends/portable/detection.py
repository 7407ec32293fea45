"""Non-maximum suppression.

Anchors are visited from the best score down, and a box is decoded only when its turn comes. Most never are, which
spares their exponentials and the RAM to hold them.
"""

import numpy as np

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.calls import CALL_BYTES, call_function, record, scalar_function
from tinyq.codegen.formula import formula_statements
from tinyq.codegen.text import block, loops
from tinyq.codegen.unit import SELF, Unit, c_type
from tinyq.formula.expression import Formula
from tinyq.formula.float_math import sort_key
from tinyq.graph import Node
from tinyq.ops.detection import Detections

_CODE_BYTES = 1500
_SCORE_CYCLES, _SCAN_CYCLES, _DECODE_CYCLES = 8, 12, 5000

_NEXT_BEST = f"""
/* The position that comes after `last`, by falling key and then by position; -1 comes before and after all. */
static int32_t {SELF}(const int32_t *keys, int32_t count, int32_t last) {{
    int32_t best = -1;
    for (int32_t i = 0; i < count; i++) {{
        const int is_later = last < 0 || keys[i] < keys[last] || (keys[i] == keys[last] && i > last);
        if (is_later && (best < 0 || keys[i] > keys[best])) best = i;
    }}
    return best;
}}"""

_BODY = """
/* For each box found so far, best first: its key, its anchor and its group's first class. */
int32_t *ranking = keys + layer->key_count, found = 0;
scores += layer->score_width - layer->classes;
for (int32_t first = 0; first < layer->classes; first += layer->group) {{
    for (int32_t a = 0; a < layer->anchors; a++) {{
        keys[a] = INT32_MIN;
        for (int32_t k = 0; k < layer->group; k++) {{
            const int32_t key = {key}(scores[a * layer->score_width + first + k]);
            if (key > keys[a]) keys[a] = key;
        }}
    }}
    /* Until the end, `boxes` holds those that this group has kept. */
    for (int32_t a = -1, kept = 0; kept < layer->most_in_group && (a = {next_best}(keys, layer->anchors, a)) >= 0;) {{
        if (keys[a] < least_key || (found == layer->most && keys[a] <= ranking[3 * found - 3])) break;
        float *box = boxes + 4 * kept;
        const float *other = boxes;
        {decode}(box, encodings + a * layer->box_width, anchors + 4 * a);
        while (other < box && !{overlaps}(other[0], other[1], other[2], other[3], box[0], box[1], box[2], box[3])) {{
            other += 4;
        }}
        if (other < box) continue;
        kept++;
        int32_t *entry = ranking + 3 * (found < layer->most ? found++ : found - 1);
        for (; entry > ranking && entry[-3] < keys[a]; entry -= 3) {{
            entry[0] = entry[-3], entry[1] = entry[-2], entry[2] = entry[-1];
        }}
        entry[0] = keys[a], entry[1] = a, entry[2] = first;
    }}
}}
for (int32_t i = 0; i < 4 * layer->rows; i++) boxes[i] = classes[i / 4] = values[i / 4] = 0.0f;
for (int32_t n = 0; n < found; n++) {{
    const int32_t a = ranking[3 * n + 1], first = ranking[3 * n + 2], start = a * layer->score_width + first;
    for (int32_t k = 0; k < layer->group; k++) keys[k] = {key}(scores[start + k]);
    for (int32_t slot = 0, k = -1; slot < layer->slots && (k = {next_best}(keys, layer->group, k)) >= 0; slot++) {{
        const int32_t row = n * layer->slots + slot;
        {decode}(boxes + 4 * row, encodings + a * layer->box_width, anchors + 4 * a);
        classes[row] = (float)(first + k);
        values[row] = {real_score}(scores[start + k]);
    }}
}}
*count = (float)found;"""


def _decoder(unit: Unit, op: Detections, element: str) -> str:
    scales = unit.constant("box_scales", np.array(op.scales, np.float32))
    operands = [f"{array}[{index}]" for array in ("encoding", "anchor", scales) for index in ("axis", "axis + 2")]
    statements, (low, high) = formula_statements(unit, op.edges, operands)
    body = loops({"axis": 2}, "\n".join([*statements, f"box[axis] = {low};", f"box[axis + 2] = {high};"]))
    head = f"static void {SELF}(float *box, const {element} *encoding, const float *anchor)"
    return unit.define("decode_box", block(head, body))


def kernel(node: Node) -> Kernel:
    op, (encodings, scores, anchors) = node.op, node.inputs
    assert isinstance(op, Detections)
    count = anchors.shape[0]
    fields = {name: getattr(op, name) for name in ("classes", "group", "most", "most_in_group", "slots")}
    fields |= {"anchors": count, "box_width": encodings.shape[2], "score_width": scores.shape[2]}
    fields |= {"key_count": max(count, op.group), "rows": node.outputs[1].size}

    def emit(unit: Unit, call: Call) -> str:
        body = _BODY.format(
            key=scalar_function(unit, "sort_key", Formula.of(sort_key, x=scores.dtype)),
            next_best=unit.define("next_best", _NEXT_BEST),
            decode=_decoder(unit, op, c_type(encodings.dtype)),
            overlaps=scalar_function(unit, "overlaps", op.overlaps),
            real_score=scalar_function(unit, "real_score", op.real_score),
        )
        names = enumerate(("encodings", "scores", "anchors"))
        arguments = record(unit, "detections", fields)
        arguments |= {f"const {c_type(node.inputs[i].dtype)} *{name}": call.input(i) for i, name in names}
        arguments |= {f"float *{n}": call.output(i) for i, n in enumerate(("boxes", "classes", "values", "count"))}
        arguments |= {"int32_t *keys": f"(int32_t *)(void *)({call.scratch})", "int32_t least_key": str(op.least_key)}
        return call_function(unit, "detections", arguments, body)

    visits = 3 * op.most + op.classes // op.group  # a guess, since it depends on the scores
    cycles = scores.size * _SCORE_CYCLES + visits * (count * _SCAN_CYCLES + _DECODE_CYCLES)
    flash_bytes = _CODE_BYTES + 2 * CALL_BYTES + anchors.nbytes * anchors.is_constant
    scratch_bytes = 4 * (fields["key_count"] + 3 * op.most)
    return Kernel("portable detections", emit, lambda rows: cycles, flash_bytes, lambda rows: scratch_bytes)
