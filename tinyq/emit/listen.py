"""NAME_listen, which runs an audio front end on each hop, queues its rows, and runs the model when they are due."""

from tinyq.codegen.unit import c_type
from tinyq.emit.interface import Interface
from tinyq.frontends.audio.listener import Listener
from tinyq.payload import ENTRY_POINTS


def listen_declarations(interface: Interface, listener: Listener) -> str:
    name, macro, element = interface.name, interface.macro, c_type(listener.input.dtype)
    return f"""
#define {macro}_SAMPLE_RATE {listener.recipe.sample_rate}
#define {macro}_HOP_SAMPLES {listener.recipe.hop_samples}
#define {macro}_FIRST_RUN_HOPS {listener.hops_to_first_run} /* from reset to the first outputs */
#define {macro}_STRIDE_HOPS {listener.stride} /* from each to the next */

/* Takes the next {macro}_HOP_SAMPLES samples. Returns 1 if the model ran, and its outputs are then in the arena until
 * the next call. Otherwise returns 0. */
int {name}_listen(void *arena, void *state, const int16_t *samples);

/* Copies the latest features, as the model takes them: {macro}_INPUT0_ELEMENTS values. */
void {name}_recall(const void *state, {element} *input);
"""


def listen_definitions(interface: Interface, listener: Listener) -> str:
    name, macro, element = interface.name, interface.macro, c_type(listener.input.dtype)
    placed, (rows, width) = f"{macro}_CODE_ATTRIBUTE", listener.queue.shape
    row_bytes = listener.queue.nbytes // rows
    queue, counters = (interface.state_places[tensor].offset for tensor in (listener.queue, listener.counters))
    if listener.recipe.channels_first:
        recall = f"""\
    for (int32_t column = 0, row = oldest; column < {rows}; column++, row = row < {rows - 1} ? row + 1 : 0)
        for (int32_t i = 0; i < {width}; i++) input[i * {rows} + column] = queue[row * {width} + i];"""
    else:
        recall = f"""\
    {name}_move_bytes(input, queue + oldest * {width}, ({rows} - oldest) * {row_bytes});
    {name}_move_bytes(input + ({rows} - oldest) * {width}, queue, oldest * {row_bytes});"""
    return f"""
{placed} static void {name}_move_bytes(void *destination, const void *source, int32_t count) {{
    uint8_t *to = (uint8_t *)destination;
    const uint8_t *from = (const uint8_t *)source;
#ifdef __GNUC__
    typedef uint32_t __attribute__((may_alias)) word;
    if ((((uintptr_t)to | (uintptr_t)from) & 3) == 0)
        for (; count >= 8; count -= 8, to += 8, from += 8) {{
            const word first = ((const word *)(const void *)from)[0], second = ((const word *)(const void *)from)[1];
            ((word *)(void *)to)[0] = first, ((word *)(void *)to)[1] = second;
        }}
#endif
    while (count--) *to++ = *from++;
}}

{placed} void {name}_recall(const void *state, {element} *input) {{
    const {element} *const queue = (const {element} *)(const void *)((const uint8_t *)state + {queue});
    const int32_t oldest = ((const int32_t *)(const void *)((const uint8_t *)state + {counters}))[1];
{recall}
}}

{placed} int {name}_listen(void *arena, void *state, const int16_t *samples) {{
    int32_t *const hops_left = (int32_t *)(void *)((uint8_t *)state + {counters}), *const oldest = hops_left + 1;
    {name}_move_bytes({name}_features_input0(arena), samples, 2 * {macro}_HOP_SAMPLES);
    {name}_features(arena, state);
    {name}_move_bytes((uint8_t *)state + {queue} + *oldest * {row_bytes}, {name}_features_output0(arena), {row_bytes});
    *oldest = *oldest < {rows - 1} ? *oldest + 1 : 0;
    if (--*hops_left > 0) return 0;
    *hops_left = {macro}_STRIDE_HOPS;
    {name}_recall(state, {name}_input0(arena));
    {name}_run(arena, state);
    return 1;
}}
"""


def with_listen_step(entry_points: str, index: int, interface: Interface, listener: Listener) -> str:
    """Gives a device one more step: it listens to the front end's own input, and keeps the result in a counter."""
    name, counters = interface.name, interface.state_places[listener.counters].offset
    return f"""
#define tinyq_step tinyq_planned_step
{entry_points}
#undef tinyq_step

{ENTRY_POINTS}

void tinyq_step(uint32_t index, void *arena, void *state) {{
    int32_t *const counters = (int32_t *)(void *)((uint8_t *)state + {counters});
    if (index == {index}) counters[2] = {name}_listen(arena, state, {name}_features_input0(arena));
    else tinyq_planned_step(index, arena, state);
}}
"""
