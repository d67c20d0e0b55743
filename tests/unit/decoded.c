#include "tests/unit/decoded.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/formats/formats.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static void transcribe_example(const Block *block, const Schema *schema, size_t row, Bytes *out)
{
    const Examples *examples = &block->examples;
    for (size_t i = 0; i < schema->labels; i++) {
        float label = examples->labels[row * schema->labels + i];
        assert(!(label < 0) && !(label > 1));
        bytes_append(out, &label, sizeof label);
    }
    for (size_t i = 0; i < schema->numbers; i++) {
        float number = examples->numbers[row * schema->numbers + i];
        assert(!isinf(number));
        bytes_append(out, &number, sizeof number);
    }
    for (size_t id = examples->offsets[row]; id < examples->offsets[row + 1]; id++) {
        assert(examples->fields[id] < schema->categories && isfinite(examples->values[id]));
        assert(id == examples->offsets[row] || examples->fields[id - 1] <= examples->fields[id]);
        bytes_append(out, &examples->keys[id], sizeof(uint64_t));
        bytes_append(out, &examples->fields[id], sizeof(uint16_t));
        bytes_append(out, &examples->values[id], sizeof(float));
    }
    assert(examples->contexts[row].weight >= 0 && isfinite(examples->contexts[row].weight));
    bytes_append(out, &examples->contexts[row], offsetof(Context, weight) + sizeof(float));
}

static void transcribe_place(Place place, Place *last, Place base, size_t size, Bytes *out)
{
    assert(place.bytes >= last->bytes && place.bytes <= size && place.lines >= last->lines);
    *last = place;
    bytes_append(out, &(Place){base.bytes + place.bytes, base.lines + place.lines, place.taken},
                 sizeof place);
}

/* From a copy that has nothing to spare, and whose padding would mislead whoever heeded it. */
static void decode_piece(const Decoder *decoder, const char *bytes, size_t size, Place *base,
                         Bytes *out)
{
    static const char MISLEADING[] = "1\"\t,:|\n 7.}";
    Bytes copy = {.data = memory_resize(NULL, size + BYTES_PADDING, 1)};
    memcpy(copy.data, bytes, size);
    for (size_t i = 0; i < BYTES_PADDING; i++)
        copy.data[size + i] = MISLEADING[(size + i) % (sizeof MISLEADING - 1)];
    Block block;
    block_init(&block, decoder->decoding->schema);
    block_reset(&block, copy.data);
    decoder->format->decode(decoder, copy.data, size, &block);

    Place last = {0};
    for (size_t row = 0, bad = 0; row <= block.examples.count; row++) {
        for (; bad < block.reject_count && block.rejects[bad].before == row; bad++) {
            transcribe_place(block.rejects[bad].start, &last, *base, size, out);
            transcribe_place(block.rejects[bad].end, &last, *base, size, out);
            bytes_print(out, "%s", block.reasons.data + block.rejects[bad].reason);
        }
        assert(row < block.examples.count || bad == block.reject_count);
        if (row < block.examples.count) {
            transcribe_example(&block, decoder->decoding->schema, row, out);
            transcribe_place(block.places[row], &last, *base, size, out);
        }
    }
    *base = (Place){base->bytes + (uint32_t)size, base->lines + block.lines, 0};
    block_free(&block);
    bytes_free(&copy);
}

void decode_to_transcript(const Decoder *decoder, const char *bytes, size_t size, uint64_t seed,
                          Bytes *transcript)
{
    Place base = {0};
    bytes_append(transcript, "", 0);
    for (size_t arrived = 0, draw = 0; seed && arrived < size;) {
        arrived += 1 + random_below(random_at(seed, draw++), 1 + (uint32_t)size / 4);
        arrived = MINIMUM(size, arrived);
        size_t whole = decoder->format->boundary(decoder, bytes + base.bytes, arrived - base.bytes);
        assert(whole <= arrived - base.bytes);
        decode_piece(decoder, bytes + base.bytes, whole, &base, transcript);
    }
    decode_piece(decoder, bytes + base.bytes, size - base.bytes, &base, transcript);
}

void decode_whole_and_in_pieces(const Decoding *decoding, const Sample *sample, uint64_t seed)
{
    Error error;
    Decoder *decoder = formats_open(decoding, sample, &error);
    if (!decoder)
        return;
    assert(decoder->preamble <= sample->size);
    const char *records = sample->bytes + decoder->preamble;
    Bytes whole = {0}, cut = {0};
    decode_to_transcript(decoder, records, sample->size - decoder->preamble, 0, &whole);
    decode_to_transcript(decoder, records, sample->size - decoder->preamble, seed, &cut);
    assert(whole.size == cut.size && !memcmp(whole.data, cut.data, whole.size));
    decoder->format->close(decoder);
    bytes_free(&whole);
    bytes_free(&cut);
}
