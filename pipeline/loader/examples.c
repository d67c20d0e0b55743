#include "pipeline/loader/examples.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

void examples_init(Examples *examples, const Schema *schema)
{
    *examples = (Examples){.label_width = schema->labels, .number_width = schema->numbers};
    examples->offsets = memory_allocate(1, sizeof *examples->offsets);
    examples_reserve(examples, 1, 1);
}

void examples_free(Examples *examples)
{
    free(examples->labels);
    free(examples->numbers);
    free(examples->contexts);
    free(examples->offsets);
    free(examples->keys);
    free(examples->fields);
    free(examples->values);
    free(examples->text.examples);
    free(examples->text.offsets);
    free(examples->text.tokens);
    free(examples->text.segments);
    free(examples->text.marks);
    free(examples->text.note_offsets);
    bytes_free(&examples->text.notes);
    *examples = (Examples){0};
}

static void resize_text_columns(TextColumns *text, size_t examples)
{
    text->examples = memory_resize(text->examples, examples, sizeof *text->examples);
    text->offsets = memory_resize(text->offsets, examples + 1, sizeof *text->offsets);
    text->note_offsets =
        memory_resize(text->note_offsets, examples + 1, sizeof *text->note_offsets);
}

void examples_reserve(Examples *examples, size_t more, size_t more_ids)
{
    size_t ids = examples_id_count(examples) + more_ids;
    if (ids > examples->id_capacity) {
        size_t room = examples->id_capacity = MAXIMUM(ids, examples->id_capacity * 3 / 2);
        examples->keys = memory_resize(examples->keys, room, sizeof *examples->keys);
        examples->fields = memory_resize(examples->fields, room, sizeof *examples->fields);
        examples->values = memory_resize(examples->values, room, sizeof *examples->values);
    }
    size_t count = examples->count + more;
    if (count > examples->capacity) {
        size_t room = examples->capacity = MAXIMUM(count, examples->capacity * 3 / 2);
        size_t labels = room * examples->label_width, numbers = room * examples->number_width;
        examples->labels = memory_resize(examples->labels, labels, sizeof(float));
        examples->numbers = memory_resize(examples->numbers, numbers, sizeof(float));
        examples->contexts = memory_resize(examples->contexts, room, sizeof(Context));
        examples->offsets = memory_resize(examples->offsets, room + 1, sizeof(uint32_t));
        if (examples->text.offsets)
            resize_text_columns(&examples->text, room);
    }
}

TextExample *examples_begin_text(Examples *examples)
{
    TextColumns *text = &examples->text;
    size_t at = examples->count;
    if (!text->offsets) {
        resize_text_columns(text, examples->capacity);
        memset(text->offsets, 0, (at + 1) * sizeof *text->offsets);
        memset(text->note_offsets, 0, (at + 1) * sizeof *text->note_offsets);
    }
    text->offsets[at + 1] = text->offsets[at];
    text->note_offsets[at + 1] = text->note_offsets[at];
    text->examples[at] = (TextExample){0};
    return &text->examples[at];
}

void examples_add_tokens(Examples *examples, const uint64_t *tokens, size_t count, uint8_t segment)
{
    TextColumns *text = &examples->text;
    size_t at = text->offsets[examples->count + 1];
    if (!count)
        return;
    if (at + count > text->token_capacity) {
        size_t room = MAXIMUM(at + count, text->token_capacity * 3 / 2);
        text->tokens = memory_resize(text->tokens, room, sizeof *text->tokens);
        text->segments = memory_resize(text->segments, room, sizeof *text->segments);
        text->marks = memory_resize(text->marks, room, sizeof *text->marks);
        text->token_capacity = room;
    }
    memcpy(text->tokens + at, tokens, count * sizeof *tokens);
    memset(text->segments + at, segment, count);
    memset(text->marks + at, 0, count);
    text->offsets[examples->count + 1] += (uint32_t)count;
}

char *examples_extend_note(Examples *examples, size_t size)
{
    TextColumns *text = &examples->text;
    text->notes.size = text->note_offsets[examples->count + 1];
    char *room = bytes_reserve(&text->notes, size);
    text->note_offsets[examples->count + 1] += (uint32_t)size;
    return room;
}

size_t examples_note(const Examples *examples, size_t example, const char **text)
{
    const uint32_t *offsets = examples->text.note_offsets;
    size_t size = offsets ? offsets[example + 1] - offsets[example] : 0;
    *text = size ? examples->text.notes.data + offsets[example] : "";
    return size;
}

size_t examples_first_segment(const Examples *examples, size_t example)
{
    const TextColumns *text = &examples->text;
    size_t first = text->offsets[example], low = first, high = text->offsets[example + 1];
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (text->segments[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return low - first;
}

/* Copies an example's text columns to the new example at index `count`. */
static void copy_text(Examples *examples, const Examples *from, size_t example)
{
    const TextColumns *source = &from->text;
    size_t first = source->offsets[example], count = source->offsets[example + 1] - first;
    *examples_begin_text(examples) = source->examples[example];
    if (count) {
        size_t at = examples->text.offsets[examples->count];
        examples_add_tokens(examples, source->tokens + first, count, 0);
        memcpy(examples->text.segments + at, source->segments + first, count);
        memcpy(examples->text.marks + at, source->marks + first, count);
    }
    const char *note;
    size_t size = examples_note(from, example, &note);
    if (size)
        memcpy(examples_extend_note(examples, size), note, size);
}

void examples_append(Examples *examples, const Examples *from, size_t first, size_t count)
{
    size_t at = examples->count, labels = from->label_width, numbers = from->number_width;
    uint32_t id_at = examples->offsets[at], first_id = from->offsets[first];
    size_t ids = from->offsets[first + count] - first_id;
    examples_reserve(examples, count, ids);

    memcpy(examples->labels + at * labels, from->labels + first * labels,
           count * labels * sizeof(float));
    memcpy(examples->numbers + at * numbers, from->numbers + first * numbers,
           count * numbers * sizeof(float));
    memcpy(examples->contexts + at, from->contexts + first, count * sizeof(Context));
    for (size_t i = 1; i <= count; i++)
        examples->offsets[at + i] = from->offsets[first + i] - first_id + id_at;
    memcpy(examples->keys + id_at, from->keys + first_id, ids * sizeof *from->keys);
    memcpy(examples->fields + id_at, from->fields + first_id, ids * sizeof *from->fields);
    memcpy(examples->values + id_at, from->values + first_id, ids * sizeof *from->values);
    for (size_t i = 0; from->text.offsets && i < count; i++, examples->count++)
        copy_text(examples, from, first + i);
    examples->count = at + count;
}

/* For the checksums that checkpoints store, each TextExample is hashed as these five floats. */
static uint64_t checksum_texts(const Examples *examples)
{
    const TextColumns *text = &examples->text;
    float(*rows)[5] = memory_allocate(examples->count, sizeof *rows);
    for (size_t i = 0; i < examples->count; i++) {
        TextExample example = text->examples[i];
        float row[] = {(float)example.label, (float)example.label_end, (float)example.status,
                       (float)example.memory, (float)example.padding};
        memcpy(rows[i], row, sizeof row);
    }
    uint64_t sum = XXH3_64bits(text->tokens, examples_token_count(examples) * sizeof(uint64_t));
    sum = XXH3_64bits_withSeed(rows, examples->count * sizeof *rows, sum);
    free(rows);
    return sum;
}

static uint64_t checksum_features(const Examples *examples)
{
    uint64_t sum = XXH3_64bits(examples->keys, examples_id_count(examples) * sizeof(uint64_t));
    return XXH3_64bits_withSeed(examples->numbers,
                                examples->count * examples->number_width * sizeof(float), sum);
}

uint64_t examples_checksum(const Examples *examples)
{
    uint64_t sum = examples->text.offsets ? checksum_texts(examples) : checksum_features(examples);
    return XXH3_64bits_withSeed(examples->labels,
                                examples->count * examples->label_width * sizeof(float), sum);
}
