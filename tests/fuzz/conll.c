/* Fuzzes CoNLL and the other inputs of the task tag, as far as a record's words and spans. The
 * first byte chooses the options. Any input must decode to the same result however it is cut. */
#include "tests/fuzz/fuzz.h"

#include "pipeline/base/memory.h"
#include "readers/formats/formats.h"
#include "readers/text/tag_sentence.h"
#include "tests/unit/decoded.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

static const char *const SETTINGS[] = {
    "[data]\nformat = conll\n",
    "",
    "[data]\nformat = conll\nword_column = 3\ntag_column = 2\n",
    "[fields]\nw = words\nt = tags\nid = id\n",
};

static Config configs[COUNT_OF(SETTINGS)];
static Schema schemas[COUNT_OF(SETTINGS)];
static Strings labels;

static void configure(void)
{
    for (size_t i = 0; i < COUNT_OF(SETTINGS); i++) {
        Error error;
        if (!config_read_text(&configs[i], "fuzz", SETTINGS[i], strlen(SETTINGS[i]), &error) ||
            !config_resolve(&configs[i], &error) ||
            !tag_build_schema(&schemas[i], &configs[i], &error))
            abort();
    }
    strings_split(&labels, "O,B-a,I-a,NOUN", ',');
}

static uint64_t hash_ranges(const TaggedRanges *ranges, Slice text, uint64_t hash)
{
    for (const TaggedRange *at = ranges->items; at < ranges->items + ranges->count; at++) {
        assert(at->start <= at->end && at->end <= text.size);
        hash = XXH3_64bits_withSeed(text.text + at->start, at->end - at->start, hash);
        hash = XXH3_64bits_withSeed(at->label.text, at->label.size, hash);
    }
    return hash;
}

/* The hash of what was read becomes the example's group, which a transcript holds. */
static bool encode(const Codec *codec, const Encoding *encoding, Error *error)
{
    (void)codec;
    Examples *examples = &encoding->block->examples;
    TagSentence sentence = {0};
    bool is_read = tag_sentence_read(&sentence, encoding, error);
    if (is_read)
        examples->contexts[examples->count].group = hash_ranges(
            &sentence.words, sentence.text, hash_ranges(&sentence.spans, sentence.text, 0));
    tag_sentence_free(&sentence);
    return is_read;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!schemas[0].count)
        configure();
    if (size < 2)
        return 0;
    Bytes text = {0};
    bytes_append(&text, data + 1, size - 1);
    size_t choice = data[0] % COUNT_OF(SETTINGS);
    Codec codec = {.encode = encode, .labels = data[0] & 8 ? &labels : NULL};
    Decoding decoding = {.config = &configs[choice],
                         .schema = &schemas[choice],
                         .labels_optional = data[0] & 4,
                         .codec = &codec,
                         .formats = &TAG_FORMATS,
                         .is_quiet = true};
    Sample sample = {.name = "fuzz", .bytes = text.data, .size = text.size, .whole = true};
    decode_whole_and_in_pieces(&decoding, &sample, size);
    bytes_free(&text);
    return 0;
}
