#include "trainer/model/int8_layers.h"

bool model_quantize_layers(Model *model, Error *error)
{
    Device *cpu = model->device;
    for (Parameter *at = model->parameters; at < model->parameters + model->parameter_count; at++) {
        if (at->int8_use == INT8_UNUSED)
            continue;
        at->int8 = cpu_int8_pack(cpu, at->value, at->columns, at->rows, error);
        if (!at->int8)
            return false;
        if (at->int8_use == INT8_REPLACES_FP32) {
            cpu->release(cpu, at->value);
            at->value = NULL;
        }
    }
    model->is_int8 = true;
    return true;
}
