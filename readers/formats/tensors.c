/* A record of a container that is a list of LoDTensors: one for each field in order, all holding
 * the same batch of examples. It also reads the records of `pipeline convert`. One bad example
 * rejects the whole record. */
#include "readers/formats/formats.h"

#include "pipeline/base/memory.h"
#include "readers/formats/converted.h"
#include "readers/formats/lines.h"

#include <stdlib.h>

typedef struct TensorDecoder {
    LineDecoder lines;
    Bytes signature;
} TensorDecoder;

/* Removes the count of tensors from the record's front, and returns it. */
static size_t take_count(Slice *record)
{
    uint32_t count = 0;
    if (record->size >= sizeof count) {
        memcpy(&count, record->text, sizeof count);
        *record = (Slice){record->text + sizeof count, record->size - sizeof count};
    }
    return count;
}

/* The record may have been filtered by more conditions than the config has. */
static bool matches_fields(const TensorDecoder *decoder, const LodTensor *signature)
{
    size_t size = signature->rows * signature->width, own = decoder->signature.size;
    if (size < own || strncasecmp(signature->data, decoder->signature.data, own) != 0)
        return false;
    return size == own || ((const char *)signature->data)[own] == '[';
}

static bool take_tensors(Slice record, size_t count, LodTensor *tensors, Row *row)
{
    const Schema *schema = row->schema;
    bool unlabelled = row->labels_optional && count + schema->labels == schema->count;
    if (count != schema->count && !unlabelled)
        return row_fail(row, NULL, "it has %zu tensors, and [fields] lists %zu", count,
                        schema->count);
    const LodTensor *first = NULL;
    for (size_t i = 0; i < schema->count; i++) {
        const Field *field = &schema->fields[i];
        tensors[i] = (LodTensor){0};
        if (unlabelled && (field->roles & ROLE_LABEL))
            continue;
        const char *problem = lod_tensor_take(&record, &tensors[i]);
        if (problem)
            return row_fail(row, field, "%s", problem);
        if (!field_is_read(field) || !tensors[i].width)
            tensors[i] = (LodTensor){0};
        else if (!first)
            first = &tensors[i];
        else if (tensors[i].sequences != first->sequences)
            return row_fail(row, field, "it holds %zu examples, and the fields before it %zu",
                            tensors[i].sequences, first->sequences);
    }
    if (record.size)
        return row_fail(row, NULL, "%zu bytes follow its tensors", record.size);
    return true;
}

static void decode_batch(const LodTensor *tensors, Row *row, Place start, Place end)
{
    const Schema *schema = row->schema;
    size_t count = 0, first = row->block->examples.count, rejects = row->block->reject_count;
    for (size_t i = 0; i < schema->count; i++)
        count = MAXIMUM(count, tensors[i].sequences);
    for (size_t example = 0; example < count && row->block->reject_count == rejects; example++) {
        size_t elements = 0;
        for (size_t i = 0; i < schema->count; i++)
            elements +=
                lod_tensor_start(&tensors[i], example + 1) - lod_tensor_start(&tensors[i], example);
        row_begin(row, elements);
        for (size_t i = 0; i < schema->count; i++)
            for (size_t at = lod_tensor_start(&tensors[i], example);
                 at < lod_tensor_start(&tensors[i], example + 1); at++) {
                char text[LOD_ELEMENT_TEXT + BYTES_PADDING] = "";
                row_put(row, &schema->fields[i],
                        (Slice){text, lod_tensor_format(&tensors[i], at, text)});
            }
        row_finish(row, start, end);
    }
    if (row->block->reject_count > rejects) {
        row->block->examples.count = first;
        row->block->rejects[row->block->reject_count - 1].before = (uint32_t)first;
    }
}

static void decode_tensors(const Decoder *base, const char *bytes, size_t size, Block *block)
{
    const Schema *schema = base->decoding->schema;
    if (!size)
        return;
    Place start = place_at(block, bytes);
    block->lines++;
    Place end = place_at(block, bytes + size);
    size_t first = block->examples.count;
    Slice record = {bytes, size};
    size_t count = take_count(&record);

    LodTensor signature;
    Slice rest = record;
    if (!lod_tensor_take(&rest, &signature) && converted_is_signature(&signature)) {
        const char *problem =
            matches_fields((const TensorDecoder *)base, &signature)
                ? converted_decode(rest, schema, row_limits(base->decoding), block)
                : "it was converted for other fields";
        if (problem)
            block_reject(block, start, end, problem);
    } else {
        Bytes *scratch = &block->scratch[SCRATCH_CELLS];
        scratch->size = 0;
        LodTensor *tensors = (LodTensor *)bytes_reserve(scratch, schema->count * sizeof *tensors);
        Row row;
        row_init(&row, base->decoding, block);
        row_begin(&row, 0);
        if (schema->count && take_tensors(record, count, tensors, &row))
            decode_batch(tensors, &row, start, end);
        else
            row_finish(&row, start, end);
    }
    for (size_t i = first; i < block->examples.count; i++)
        block->places[i] = i + 1 < block->examples.count ? start : end;
}

static Fit fit_tensors(const Decoding *decoding, const Sample *sample)
{
    (void)decoding;
    Slice record = {sample->bytes, sample->size};
    LodTensor first;
    if (sample->framed && take_count(&record) && !lod_tensor_take(&record, &first))
        return FIT_CERTAIN;
    return FIT_NO;
}

static void close_tensors(Decoder *decoder)
{
    bytes_free(&((TensorDecoder *)decoder)->signature);
    lines_close(decoder);
}

static Decoder *open_tensors(const Decoding *decoding, const Sample *sample, Error *error)
{
    if (!sample->framed) {
        error_set(error, "%s is not recordio, and only that holds tensors", sample->name);
        return NULL;
    }
    TensorDecoder *decoder = lines_open(sizeof *decoder, &format_tensors, decoding, NULL);
    converted_signature(&decoder->signature, decoding->schema);
    Slice record = {sample->bytes, sample->size};
    size_t count = take_count(&record);
    LodTensor first;
    if (!lod_tensor_take(&record, &first) && converted_is_signature(&first)) {
        if (matches_fields(decoder, &first))
            return &decoder->lines.base;
        close_tensors(&decoder->lines.base);
        error_set(error,
                  "%s was converted for other fields or another data.where, or by a later release",
                  sample->name);
        error_hint(error, "Use the config that converted it, or convert its source again.");
        return NULL;
    }
    if (!decoding->schema->count)
        names_report_numbered(&decoder->lines.names, "tensor", count);
    return &decoder->lines.base;
}

/* Tensors always come in framed records, so the format needs no `boundary`. */
const Format format_tensors = {"tensors",      fit_tensors,   open_tensors, NULL,
                               decode_tensors, close_tensors, NULL};
