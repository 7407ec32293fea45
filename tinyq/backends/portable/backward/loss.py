"""Softmax cross-entropy and its gradient."""

from tinyq.backends.kernel import Call, Kernel
from tinyq.backends.portable.backward.arithmetic import add
from tinyq.backends.portable.calls import scalar_function
from tinyq.codegen.unit import SELF, Unit
from tinyq.graph import Node
from tinyq.ops.training.loss import LOGIT_GRADIENT, LOSS, SHARE


def cross_entropy_kernels(node: Node) -> list[Kernel]:
    classes = node.output.size

    def emit(unit: Unit, call: Call) -> str:
        share, slope = scalar_function(unit, "share", SHARE), scalar_function(unit, "logit_gradient", LOGIT_GRADIENT)
        text = f"""
static int32_t {SELF}(const float *logits, int32_t classes, int32_t label, float *gradient, float *loss) {{
    const int is_class = label >= 0 && label < classes;
    int32_t best = 0;
    float total = 0;
    for (int32_t i = 1; i < classes; i++)
        if (logits[i] > logits[best]) best = i;
    for (int32_t i = 0; i < classes; i++) {{
        gradient[i] = {share}(logits[i], logits[best]);
        total = {add(unit)}(total, gradient[i]);
    }}
    for (int32_t i = 0; i < classes; i++)
        gradient[i] = is_class ? {slope}(gradient[i], total, i == label) : 0;
    *loss = is_class ? {scalar_function(unit, "loss", LOSS)}(logits[label], logits[best], total) : 0;
    return best;
}}"""
        arguments = f"{call.input(0)}, {classes}, *({call.input(1)}), {call.output(0)}, {call.output(1)}"
        return f"*({call.output(2)}) = {unit.define('cross_entropy', text)}({arguments});"

    return [Kernel("cross-entropy", emit, cycles=lambda rows: 100 * classes, flash_bytes=700)]
