/* The tape's memory and its backward pass. The operations are in operations.c and sequences.c. */
#include "trainer/model/autograd/tape.h"

#include "pipeline/base/memory.h"

#include <assert.h>
#include <stdlib.h>

/* More than the deepest network that a config can describe. */
enum { MOST_NODES = 2048, MOST_TENSORS = 4096 };

static TensorType activation_type_of(const Device *device)
{
    if (!device->uses[OPTIMIZATION_16_BIT_ACTIVATIONS])
        return TENSOR_FP32;
    return device->precision == PRECISION_BF16 ? TENSOR_BF16 : TENSOR_FP16;
}

void tape_init(Tape *tape, Device *device)
{
    *tape = (Tape){.device = device,
                   .activation_type = activation_type_of(device),
                   .nodes = memory_resize(NULL, MOST_NODES, sizeof(TapeNode)),
                   .tensors = memory_resize(NULL, MOST_TENSORS, sizeof(Tensor))};
}

void tape_free(Tape *tape)
{
    arena_free(&tape->kept, tape->device);
    arena_free(&tape->scratch, tape->device);
    free(tape->nodes);
    free(tape->tensors);
}

void tape_begin(Tape *tape, bool is_learning)
{
    tape->is_learning = is_learning;
    tape->node_count = tape->tensor_count = 0;
    arena_renew(&tape->kept, tape->device);
    arena_renew(&tape->scratch, tape->device);
}

static void *allocate_from(Tape *tape, Arena *arena, size_t bytes)
{
    bool was_healthy = tape_is_healthy(tape);
    void *memory = arena_take(arena, tape->device, bytes, &tape->error);
    if (!memory && was_healthy)
        error_hint(&tape->error, SMALLER_BATCH_HINT);
    return memory;
}

static bool discards_activations(const Tape *tape)
{
    return tape->recomputes || !tape->is_learning;
}

static Arena *arena_for_tensors(Tape *tape)
{
    return tape->is_in_section && discards_activations(tape) ? &tape->scratch : &tape->kept;
}

float *tape_allocate(Tape *tape, size_t floats)
{
    return allocate_from(tape, arena_for_tensors(tape), floats * sizeof(float));
}

float *tape_allocate_scratch(Tape *tape, size_t floats)
{
    return allocate_from(tape, &tape->scratch, floats * sizeof(float));
}

static Tensor *add_tensor(Tape *tape, TensorType type, size_t rows, size_t columns,
                          const void *memory)
{
    assert(tape->tensor_count < MOST_TENSORS);
    Tensor *tensor = &tape->tensors[tape->tensor_count++];
    *tensor = (Tensor){.rows = rows, .columns = columns, .type = type, .memory = (void *)memory};
    if (!memory)
        tensor->memory = allocate_from(tape, arena_for_tensors(tape), tensor_bytes(tensor));
    return tensor;
}

Tensor *tape_typed_tensor(Tape *tape, TensorType type, size_t rows, size_t columns)
{
    return add_tensor(tape, type, rows, columns, NULL);
}

void tape_expect(Tape *tape, const char *operation, TensorType type, const Tensor *const *tensors,
                 size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tensors[i] && tensors[i]->type != type && tape_is_healthy(tape))
            error_set(&tape->error, "%s takes %s tensors, and was given one of type %s", operation,
                      tensor_type_name(type), tensor_type_name(tensors[i]->type));
}

Tensor *tape_activation(Tape *tape, TensorType type, size_t rows, size_t columns, const float *data,
                        bool is_trained)
{
    Tensor *tensor = add_tensor(tape, type, rows, columns, data);
    tensor->is_trained = is_trained && tape->is_learning;
    if (tensor->is_trained && !tape->is_in_section)
        tensor->gradient = tape_allocate(tape, tensor_floats(tensor));
    return tensor;
}

Tensor *tape_tensor(Tape *tape, size_t rows, size_t columns, const float *data, bool is_trained)
{
    return tape_activation(tape, TENSOR_FP32, rows, columns, data, is_trained);
}

Tensor *tape_table_vectors(Tape *tape, TableVectors *vectors, bool is_trained)
{
    const Rows *rows = &vectors->rows;
    Tensor *tensor =
        tape_tensor(tape, rows->count, rows->width, rows->table + rows->offset, is_trained);
    tensor->in_table = vectors;
    return tensor;
}

void tape_record(Tape *tape, TapeNode node)
{
    assert(tape->node_count < MOST_NODES);
    if (node.y->is_trained)
        tape->nodes[tape->node_count++] = node;
}

float *tape_gradient(Tape *tape, Tensor *tensor)
{
    if (!tensor_is_trained(tensor))
        return NULL;
    if (!tensor->gradient)
        tensor->gradient = tape_allocate_scratch(tape, tensor_floats(tensor));
    tensor->has_gradient = true;
    tensor->is_pending = false;
    return tensor->gradient;
}

static void run_back_to(Tape *tape, size_t first)
{
    while (tape->node_count > first) {
        TapeNode node = tape->nodes[--tape->node_count];
        if (node.y->has_gradient && tape_is_healthy(tape))
            node.backward(tape, &node);
        if (tape->backward_hook && tape_is_healthy(tape))
            tape->backward_hook(tape->hook_context);
    }
}

void tape_backward(Tape *tape)
{
    run_back_to(tape, 0);
}

static Tensor *run_section(Tape *tape, Section section, Tensor *x)
{
    arena_clear(&tape->scratch);
    tape->is_in_section = true;
    Tensor *y = section.run(section.context, section.index, x);
    tape->is_in_section = false;
    return y;
}

static void section_backward(Tape *tape, const TapeNode *node)
{
    size_t nodes = tape->node_count, tensors = tape->tensor_count;
    arena_clear(&tape->scratch);
    if (!tape->recomputes)
        return;
    Tensor *recomputed = run_section(tape, node->section, node->x);
    recomputed->gradient = node->y->gradient;
    recomputed->has_gradient = true;
    run_back_to(tape, nodes);
    tape->tensor_count = tensors;
}

Tensor *tape_section(Tape *tape, Section section, Tensor *x)
{
    size_t nodes = tape->node_count, tensors = tape->tensor_count;
    Tensor *y = run_section(tape, section, x), inner = *y;
    TAPE_EXPECT(tape, tape_type_for(tape, y), y);
    if (discards_activations(tape)) {
        tape->node_count = nodes;
        tape->tensor_count = tensors;
        y = tape_activation(tape, inner.type, inner.rows, inner.columns, NULL, inner.is_trained);
        if (tape_is_healthy(tape))
            tape->device->copy_columns(tape->device,
                                       &(Columns){y->rows, y->columns, y->columns, y->columns,
                                                  inner.data, y->data, false, tensor_is_16_bit(y)});
    } else if (y->is_trained) {
        y->gradient = tape_allocate(tape, tensor_floats(y));
    }
    tape_record(tape, (TapeNode){section_backward, y, x, .section = section});
    return y;
}
