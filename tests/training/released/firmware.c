/* Firmware for the first release's header. It restores a checkpoint from its input, or else learns; then it saves. */
#include <stdio.h>

#include "model.h"

static _Alignas(MODEL_ALIGNMENT) uint8_t arena[MODEL_ARENA_BYTES], state[MODEL_STATE_BYTES];
static uint8_t checkpoint[MODEL_CHECKPOINT_BYTES];

int main(void) {
    if (model_self_test(arena, state)) return 1;
    model_reset(state);
    const size_t size = fread(checkpoint, 1, sizeof checkpoint, stdin);
    if (size && model_restore(state, checkpoint, size) != MODEL_RESTORED) return 2;
    for (int step = 0; !size && step < 12; step++) {
        float loss;
        for (int i = 0; i < MODEL_TRAIN_INPUT0_ELEMENTS; i++) model_train_input0(arena)[i] = (int8_t)(i * step % 127);
        if (model_learn(arena, state, step % MODEL_CLASSES, MODEL_LEARNING_RATE, &loss) < 0) return 3;
    }
    for (int i = 0; i < MODEL_INPUT0_ELEMENTS; i++) model_input0(arena)[i] = model_quantize_input0(i % 5 * 0.25f);
    model_run(arena, state);
    model_save(state, checkpoint);
    return fwrite(checkpoint, sizeof checkpoint, 1, stdout) != 1;
}
