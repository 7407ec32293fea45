"""The C that a product calls to learn, and to save and restore what it has learnt."""

from dataclasses import dataclass

import numpy as np

from tinyq.codegen.unit import c_comment, c_literal, initializer
from tinyq.formats.checkpoint import HASH_BYTES, NO_RUN, OVERHEAD_BYTES, Checkpoint
from tinyq.ops.training.descent import LARGEST_RATE
from tinyq.program import Program
from tinyq.training.learner import Learner
from tinyq.training.schedule import DEFAULT_RATE


@dataclass(frozen=True)
class TrainingInterface:
    """A program's extension."""

    learner: Learner

    def __call__(self, program: Program) -> tuple[str, str]:
        return self._declarations(program.name), self._learn(program) + self._checkpoints(program)

    def _declarations(self, name: str) -> str:
        macro, graphs = name.upper(), self.learner.graphs
        trainee = graphs.trainee
        count = f"CLASSES {trainee.classes}" if trainee.takes_labels else f"TARGETS {trainee.scores.size}"
        return f"""
{c_comment(f"Training changes the {graphs.scheme}.")}
#define {macro}_{count}
#define {macro}_LEARNING_RATE {DEFAULT_RATE}f /* to start from; lower it toward 0 as training ends */
#define {macro}_CHECKPOINT_BYTES {self.learner.state_bytes + OVERHEAD_BYTES}

{self._learn_comment(name)}
{self._learn_signature(name)};

/* Writes {macro}_CHECKPOINT_BYTES bytes, at any alignment. */
void {name}_save(const void *state, void *checkpoint);

/* Reads a checkpoint from the start of `size` bytes. The state changes only if it returns {macro}_RESTORED. */
int {name}_restore(void *state, const void *checkpoint, size_t size);
#define {macro}_RESTORED 0
#define {macro}_CHECKPOINT_DAMAGED 1 /* cut short, changed, or no checkpoint at all */
#define {macro}_CHECKPOINT_VERSION 2 /* in a format that this code does not know */
#define {macro}_CHECKPOINT_FOREIGN 3 /* of another model, head or update scheme */
"""

    def _learn_comment(self, name: str) -> str:
        trainee = self.learner.graphs.trainee
        if trainee.takes_labels:
            return f"""\
/* Learns from the sample at {name}_train_input0, which it may overwrite. Returns the class that was predicted before
 * the update, and stores the loss unless `loss` is NULL. For a label that is no class, or a rate outside
 * 0 to {LARGEST_RATE:.0f}, it returns -1 and changes nothing. */"""
        meaning = "0 or 1" if trainee.loss == "binary" else "the real value that it should have had"
        rebuilds = " NULL means the sample itself." * trainee.can_rebuild_input
        return f"""\
/* Learns from the sample at {name}_train_input0, which it may overwrite. `targets`, outside the arena, has a value for
 * each output: {meaning}.{rebuilds}
 * Returns 0, and stores the mean loss before the update unless `loss` is NULL. For a target that is no number, or a
 * rate outside 0 to {LARGEST_RATE:.0f}, it returns -1 and changes nothing. */"""

    def _learn_signature(self, name: str) -> str:
        answer = "int32_t label" if self.learner.graphs.trainee.takes_labels else "const float *targets"
        return f"int32_t {name}_learn(void *arena, void *state, {answer}, float learning_rate, float *loss)"

    def _learn(self, program: Program) -> str:
        name, trainee = program.name, self.learner.graphs.trainee
        slot = len(trainee.graph.inputs)
        if trainee.takes_labels:
            answer = f"""if (label < 0 || label >= {name.upper()}_CLASSES) return -1;
    *{name}_train_input{slot}(arena) = label;"""
        else:
            answer = f"""for (int32_t i = 0; i < {name.upper()}_TARGETS; i++) {{
        given.real = {self._target(name)};
        if ((given.bits & 0x7F800000u) == 0x7F800000u) return -1;
        {name}_train_input{slot}(arena)[i] = given.real;
    }}"""
        return f"""
{self._learn_signature(name)} {{
    union {{ float real; uint32_t bits; }} given, largest; /* as bits, since -Ofast assumes that there is no NaN */
    given.real = learning_rate;
    largest.real = {LARGEST_RATE}f;
    if (given.bits > largest.bits) return -1;
    {answer}
    *{name}_train_input{slot + 1}(arena) = learning_rate;
    {name}_train(arena, state);
    if (loss) *loss = *{name}_train_output0(arena);
    return {f"*{name}_train_output1(arena)" if trainee.takes_labels else 0};
}}
"""

    def _target(self, name: str) -> str:
        trainee = self.learner.graphs.trainee
        if not trainee.can_rebuild_input:
            return "targets[i]"
        source, own = trainee.graph.inputs[0], f"{name}_train_input0(arena)[i]"
        if source.dtype.kind != "f" and source.quantization:
            scale = c_literal(source.quantization.scale, np.float32)
            own = f"({own} - ({source.quantization.zero_point}))"
            return f"targets ? targets[i] : (float){own} * {scale}"
        return f"targets ? targets[i] : (float){own}"

    def _checkpoints(self, program: Program) -> str:
        name, macro = program.name, program.name.upper()
        header = Checkpoint(self.learner.model_hash, NO_RUN, b"").header
        places = [program.state_places[tensor] for tensor in self.learner.graphs.state]
        return f"""
/* Magic number, version, model hash, and zeros where `tinyq train` names its run. */
static const uint8_t {name}_checkpoint_header[{len(header)}] = {{
{initializer(map(str, header))}
}};

static const struct {{ uint32_t offset, size; }} {name}_saved[{len(places)}] = {{
{initializer(f"{{{place.offset}, {place.size}}}" for place in places)}
}};

static uint32_t {name}_crc32(const uint8_t *bytes, size_t size) {{
    uint32_t crc = 0xFFFFFFFFu;
    while (size--) {{
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
    }}
    return ~crc;
}}

void {name}_save(const void *state, void *checkpoint) {{
    uint8_t *to = (uint8_t *)checkpoint;
    for (size_t i = 0; i < {len(header)}; i++) *to++ = {name}_checkpoint_header[i];
    for (size_t piece = 0; piece < {len(places)}; piece++)
        for (size_t i = 0; i < {name}_saved[piece].size; i++)
            *to++ = ((const uint8_t *)state)[{name}_saved[piece].offset + i];
    const uint32_t crc = {name}_crc32((const uint8_t *)checkpoint, {macro}_CHECKPOINT_BYTES - 4);
    for (int i = 0; i < 4; i++) to[i] = (uint8_t)(crc >> 8 * i);
}}

int {name}_restore(void *state, const void *checkpoint, size_t size) {{
    const uint8_t *from = (const uint8_t *)checkpoint;
    if (size < {len(header)}) return {macro}_CHECKPOINT_DAMAGED;
    for (size_t i = 0; i < {len(header) - HASH_BYTES}; i++)
        if (from[i] != {name}_checkpoint_header[i])
            return i < 4 ? {macro}_CHECKPOINT_DAMAGED : i < 8 ? {macro}_CHECKPOINT_VERSION : {macro}_CHECKPOINT_FOREIGN;
    /* Bytes followed by their own CRC-32 always have this one. */
    if (size < {macro}_CHECKPOINT_BYTES || {name}_crc32(from, {macro}_CHECKPOINT_BYTES) != 0x2144DF1Cu)
        return {macro}_CHECKPOINT_DAMAGED;
    from += {len(header)};
    for (size_t piece = 0; piece < {len(places)}; piece++)
        for (size_t i = 0; i < {name}_saved[piece].size; i++)
            ((uint8_t *)state)[{name}_saved[piece].offset + i] = *from++;
    return {macro}_RESTORED;
}}
"""
