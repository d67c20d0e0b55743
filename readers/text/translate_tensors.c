#include "readers/text/translate_tensors.h"

#include "pipeline/base/memory.h"
#include "readers/formats/lines.h"
#include "readers/formats/lod_tensor.h"
#include "readers/tokenizers/tokenizer.h"

#include <stdlib.h>

enum {
    SOURCE,
    SOURCE_POSITIONS,
    TARGET,
    TARGET_POSITIONS,
    SOURCE_BIAS,
    TARGET_BIAS,
    CROSS_BIAS,
    LABELS,
    WEIGHTS,
    TENSORS
};

static int64_t element(const LodTensor *tensor, size_t at)
{
    int64_t value;
    memcpy(&value, tensor->data + at * sizeof value, sizeof value);
    return value;
}

static const char *take_tensors(Slice record, LodTensor tensors[TENSORS])
{
    if (record.size < sizeof(uint32_t) ||
        memcmp(record.text, &(uint32_t){TENSORS}, sizeof(uint32_t)) != 0)
        return "it does not have the nine tensors of a batch of sentence pairs";
    record = (Slice){record.text + sizeof(uint32_t), record.size - sizeof(uint32_t)};
    for (size_t i = 0; i < TENSORS; i++) {
        const char *problem = lod_tensor_take(&record, &tensors[i]);
        if (problem)
            return problem;
    }
    size_t pairs = tensors[SOURCE_BIAS].rows;
    for (size_t i = 0; i < SOURCE_BIAS; i++)
        if (!pairs || tensors[i].type != LOD_INT64 || tensors[i].width != 1 ||
            tensors[i].rows % pairs || tensors[i].rows != tensors[i ^ 1].rows ||
            tensors[i].rows < pairs)
            return "its words and positions are not columns of 64-bit integers, with as many for "
                   "each pair";
    return NULL;
}

/* The opening token is left out, and so is a source's closing one. */
static const char *add_side(const Codec *codec, const LodTensor *tensors, size_t pair, uint8_t side,
                            Examples *to)
{
    const LodTensor *words = &tensors[side ? TARGET : SOURCE];
    size_t longest = words->rows / tensors[SOURCE_BIAS].rows, size = 0;
    while (size < longest && element(words + 1, pair * longest + size))
        size++;
    for (size_t i = 1; i + !side < size; i++) {
        uint64_t id = (uint64_t)element(words, pair * longest + i);
        if (id >= codec->id_limits[side])
            return "it has an id that is beyond the dictionary; set model.tokenizer or "
                   "model.vocabulary";
        examples_add_tokens(to, &id, 1, side);
    }
    return NULL;
}

static void decode_pairs(const Decoder *decoder, const char *bytes, size_t size, Block *block)
{
    if (!size)
        return;
    Place start = place_at(block, bytes);
    block->lines++;
    Place end = place_at(block, bytes + size);
    LodTensor tensors[TENSORS];
    Examples *to = &block->examples;
    const char *problem = take_tensors((Slice){bytes, size}, tensors);
    size_t first = to->count, pairs = problem ? 0 : tensors[SOURCE_BIAS].rows;
    block_reserve(block, pairs, 0);
    for (size_t pair = 0; pair < pairs && !problem; pair++, to->count++) {
        to->offsets[to->count + 1] = to->offsets[to->count];
        to->contexts[to->count] = (Context){.time = NO_TIME, .weight = 1};
        examples_begin_text(to);
        block->places[to->count] = pair + 1 < pairs ? start : end;
        for (uint8_t side = 0; side < 2 && !problem; side++)
            problem = add_side(decoder->decoding->codec, tensors, pair, side, to);
    }
    if (problem) {
        to->count = first;
        block_reject(block, start, end, problem);
    }
}

static Decoder *open_pairs(const Decoding *decoding, const Sample *sample, Error *error)
{
    (void)sample, (void)error;
    return lines_open(sizeof(LineDecoder), &format_pair_tensors, decoding, NULL);
}

const Format format_pair_tensors = {"tensors",    NULL,        open_pairs, NULL,
                                    decode_pairs, lines_close, NULL};

typedef struct Padded {
    const Examples *windows;
    size_t (*sizes)[2], longest[2]; /* a target's is without its closing token */
} Padded;

typedef enum Column { COLUMN_WORDS, COLUMN_LABELS, COLUMN_POSITIONS, COLUMN_WEIGHTS } Column;

static void append_column(Bytes *out, const Padded *padded, size_t side, Column column,
                          uint32_t padding_id)
{
    size_t longest = padded->longest[side], rows = padded->windows->count * longest;
    int64_t *integers = memory_allocate(rows, sizeof *integers);
    float *weights = memory_allocate(rows, sizeof *weights);
    for (size_t row = 0; row < rows; row++) {
        size_t pair = row / longest, place = row % longest;
        size_t at = padded->windows->text.offsets[pair] + side * padded->sizes[pair][0] + place +
                    (column == COLUMN_LABELS);
        bool is_real = place < padded->sizes[pair][side];
        weights[row] = is_real;
        if (column == COLUMN_POSITIONS)
            integers[row] = is_real ? (int64_t)place + 1 : 0;
        else
            integers[row] = is_real ? token_id(padded->windows->text.tokens[at]) : padding_id;
    }
    if (column == COLUMN_WEIGHTS)
        lod_tensor_append(out, LOD_FLOAT32, rows, 1, weights, NULL, 0);
    else
        lod_tensor_append(out, LOD_INT64, rows, 1, integers, NULL, 0);
    free(integers);
    free(weights);
}

static void append_bias(Bytes *out, const Padded *padded, size_t heads, size_t query_side,
                        size_t key_side)
{
    const size_t shape[] = {padded->windows->count, heads, padded->longest[query_side],
                            padded->longest[key_side]};
    size_t each = shape[1] * shape[2] * shape[3];
    float *bias = memory_allocate(shape[0] * each, sizeof *bias);
    for (size_t at = 0; at < shape[0] * each; at++) {
        size_t key = at % shape[3], query = at / shape[3] % shape[2];
        bias[at] = (key_side ? key > query : key >= padded->sizes[at / each][0]) ? -1e9F : 0;
    }
    lod_tensor_append_shaped(out, LOD_FLOAT32, shape, COUNT_OF(shape), bias);
    free(bias);
}

void pair_tensors_encode(Bytes *out, const Examples *windows, size_t heads, uint32_t padding_id)
{
    Padded padded = {windows, memory_allocate(windows->count, sizeof *padded.sizes), {0}};
    for (size_t pair = 0; pair < windows->count; pair++) {
        for (size_t at = windows->text.offsets[pair]; at + 1 < windows->text.offsets[pair + 1];
             at++)
            padded.sizes[pair][windows->text.segments[at]]++;
        for (size_t side = 0; side < 2; side++)
            padded.longest[side] = MAXIMUM(padded.longest[side], padded.sizes[pair][side]);
    }
    bytes_append(out, &(uint32_t){TENSORS}, sizeof(uint32_t));
    for (size_t side = 0; side < 2; side++) {
        append_column(out, &padded, side, COLUMN_WORDS, padding_id);
        append_column(out, &padded, side, COLUMN_POSITIONS, padding_id);
    }
    append_bias(out, &padded, heads, 0, 0);
    append_bias(out, &padded, heads, 1, 1);
    append_bias(out, &padded, heads, 1, 0);
    append_column(out, &padded, 1, COLUMN_LABELS, padding_id);
    append_column(out, &padded, 1, COLUMN_WEIGHTS, padding_id);
    free(padded.sizes);
}
