#include "readers/formats/converted.h"

#include "pipeline/base/memory.h"

#include <math.h>
#include <stdlib.h>

#define MAGIC "pipeline examples "

/* The tensors after the signature. The last three have no rows when they would hold only defaults.
 */
enum { LABELS, NUMBERS, KEYS, FIELDS, VALUES, WEIGHTS, CONTEXTS, TENSORS };

void converted_signature(Bytes *out, const Schema *schema)
{
    bytes_print(out, MAGIC "1\n");
    for (const Field *field = schema->fields; field < schema->fields + schema->count; field++)
        if (field->roles)
            bytes_print(out, "%s = %s\n", field->name, field->declaration);
    for (size_t i = 0; schema->is_partial && i < schema->count; i++)
        bytes_print(out, "at %u %u\n", schema->fields[i].category, schema->fields[i].number);
    for (size_t i = 0; i < schema->condition_count; i++)
        bytes_print(out, "[where] %s\n", schema->conditions[i].text);
}

bool converted_is_signature(const LodTensor *tensor)
{
    return tensor->type == LOD_UINT8 && tensor->rows * tensor->width > strlen(MAGIC) &&
           !memcmp(tensor->data, MAGIC, strlen(MAGIC));
}

void converted_encode(Bytes *out, const Schema *schema, const Examples *examples)
{
    size_t count = examples->count, ids = examples_id_count(examples);
    bool has_values = false, has_weights = false, has_contexts = false;
    float *weights = memory_allocate(count, sizeof *weights);
    uint64_t(*contexts)[3] = memory_allocate(count, sizeof *contexts);
    for (size_t i = 0; i < ids; i++)
        has_values |= examples->values[i] != 1;
    for (size_t i = 0; i < count; i++) {
        const Context *context = &examples->contexts[i];
        has_weights |= (weights[i] = context->weight) != 1;
        has_contexts |= context->time != NO_TIME || context->group || context->id;
        contexts[i][0] = (uint64_t)context->time;
        contexts[i][1] = context->group;
        contexts[i][2] = context->id;
    }
    Bytes signature = {0};
    converted_signature(&signature, schema);

    bytes_append(out, &(uint32_t){1 + TENSORS}, sizeof(uint32_t));
    lod_tensor_append(out, LOD_UINT8, signature.size, 1, signature.data, NULL, 0);
    lod_tensor_append(out, LOD_FLOAT32, count, schema->labels, examples->labels, NULL, 0);
    lod_tensor_append(out, LOD_FLOAT32, count, schema->numbers, examples->numbers, NULL, 0);
    lod_tensor_append(out, LOD_INT64, ids, 1, examples->keys, examples->offsets, count);
    lod_tensor_append(out, LOD_INT16, ids, 1, examples->fields, NULL, 0);
    lod_tensor_append(out, LOD_FLOAT32, has_values ? ids : 0, 1, examples->values, NULL, 0);
    lod_tensor_append(out, LOD_FLOAT32, has_weights ? count : 0, 1, weights, NULL, 0);
    lod_tensor_append(out, LOD_INT64, has_contexts ? count : 0, 3, contexts, NULL, 0);
    bytes_free(&signature);
    free(weights);
    free(contexts);
}

static bool has_right_shapes(const LodTensor *tensors, const Schema *schema)
{
    size_t count = tensors[KEYS].sequences, ids = tensors[KEYS].rows;
    const struct {
        LodType type;
        size_t rows, width;
    } shapes[TENSORS] = {{LOD_FLOAT32, count, schema->labels},
                         {LOD_FLOAT32, count, schema->numbers},
                         {LOD_INT64, ids, 1},
                         {LOD_INT16, ids, 1},
                         {LOD_FLOAT32, ids, 1},
                         {LOD_FLOAT32, count, 1},
                         {LOD_INT64, count, 3}};
    for (size_t i = 0; i < TENSORS; i++)
        if (tensors[i].type != shapes[i].type || tensors[i].width != shapes[i].width ||
            (tensors[i].rows != shapes[i].rows && (i < VALUES || tensors[i].rows)))
            return false;
    return true;
}

static Context read_context(const LodTensor *tensors, size_t index)
{
    Context context = {.time = NO_TIME, .weight = 1};
    if (tensors[WEIGHTS].rows)
        memcpy(&context.weight, tensors[WEIGHTS].data + index * 4, 4);
    if (tensors[CONTEXTS].rows) {
        memcpy(&context.time, tensors[CONTEXTS].data + index * 24, 8);
        memcpy(&context.group, tensors[CONTEXTS].data + index * 24 + 8, 8);
        memcpy(&context.id, tensors[CONTEXTS].data + index * 24 + 16, 8);
    }
    return context;
}

/* The checks below look at the examples from `first` to `end`. Their loops have no early exit, so
 * that the compiler vectorises them. */

/* Only the first label must be present. */
static bool are_labels_valid(const Examples *examples, size_t first, size_t end)
{
    size_t width = examples->label_width;
    int invalid = 0;
    for (size_t label = 0; label < width; label++)
        for (size_t i = first; i < end; i++) {
            float value = examples->labels[i * width + label];
            bool is_present = (value >= 0) & ((value <= 1) | (value == LABEL_LATE));
            invalid |= !is_present & !(label && isnan(value));
        }
    return !invalid;
}

static bool are_numbers_valid(const Examples *examples, size_t first, size_t end)
{
    int invalid = 0;
    for (size_t i = first * examples->number_width; i < end * examples->number_width; i++)
        invalid |= fabsf(examples->numbers[i]) == INFINITY;
    return !invalid;
}

static bool are_values_valid(const Examples *examples, size_t first, size_t end, float limit)
{
    int invalid = 0;
    for (size_t i = examples->offsets[first]; i < examples->offsets[end]; i++)
        invalid |= !(fabsf(examples->values[i]) <= limit);
    return !invalid;
}

static bool are_weights_valid(const Examples *examples, size_t first, size_t end, float limit)
{
    int invalid = 0;
    for (size_t i = first; i < end; i++)
        invalid |= !(examples->contexts[i].weight >= 0) | (examples->contexts[i].weight > limit);
    return !invalid;
}

/* Each example's fields must be in order. So a field may be lower than the one before it only at
 * the start of an example, and an example's last field is its highest. */
static bool are_fields_valid(const Examples *examples, size_t first, size_t end, size_t categories)
{
    const uint16_t *fields = examples->fields;
    size_t first_id = examples->offsets[first], end_id = examples->offsets[end];
    uint32_t descents = 0;
    for (size_t id = first_id + 1; id < end_id; id++)
        descents += fields[id] < fields[id - 1];
    for (size_t i = first; i < end; i++) {
        size_t start = examples->offsets[i], stop = examples->offsets[i + 1];
        if (start == stop)
            continue;
        if (fields[stop - 1] >= categories)
            return false;
        descents -= start > first_id && fields[start] < fields[start - 1];
    }
    return !descents;
}

static bool are_valid(const Examples *examples, const LodTensor *tensors, const Schema *schema)
{
    size_t first = examples->count, end = first + tensors[KEYS].sequences;
    return are_labels_valid(examples, first, end) && are_numbers_valid(examples, first, end) &&
           are_fields_valid(examples, first, end, schema->categories);
}

const char *converted_decode(Slice record, const Schema *schema, RowLimits limits, Block *block)
{
    LodTensor tensors[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        const char *problem = lod_tensor_take(&record, &tensors[i]);
        if (problem)
            return problem;
    }
    if (record.size || !has_right_shapes(tensors, schema))
        return "its tensors do not have the shapes that convert writes";

    Examples *examples = &block->examples;
    size_t count = tensors[KEYS].sequences, ids = tensors[KEYS].rows, at = examples->count;
    size_t id_at = examples_id_count(examples);
    block_reserve(block, count, ids);
    memcpy(examples->labels + at * schema->labels, tensors[LABELS].data,
           count * schema->labels * 4);
    memcpy(examples->numbers + at * schema->numbers, tensors[NUMBERS].data,
           count * schema->numbers * 4);
    memcpy(examples->keys + id_at, tensors[KEYS].data, ids * 8);
    memcpy(examples->fields + id_at, tensors[FIELDS].data, ids * 2);
    memcpy(examples->values + id_at, tensors[VALUES].data, tensors[VALUES].rows * 4);
    for (size_t i = tensors[VALUES].rows; i < ids; i++)
        examples->values[id_at + i] = 1;
    for (size_t i = 0; i < count; i++) {
        examples->contexts[at + i] = read_context(tensors, i);
        examples->offsets[at + i + 1] = (uint32_t)(id_at + lod_tensor_start(&tensors[KEYS], i + 1));
    }
    if (tensors[VALUES].rows && !are_values_valid(examples, at, at + count, limits.value))
        return "it holds a value that convert never writes, or one above data.max_value";
    if (tensors[WEIGHTS].rows && !are_weights_valid(examples, at, at + count, limits.weight))
        return "it holds a weight that convert never writes, or one above data.max_weight";
    if (!are_valid(examples, tensors, schema))
        return "it holds values that convert never writes";
    examples->count += count;
    return NULL;
}
