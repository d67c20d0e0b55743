#include "readers/sources/synthetic_texts.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <inttypes.h>
#include <string.h>

static const char *const NOUNS[] = {"cat",   "river", "house",  "lamp",  "road",   "bird",
                                    "stone", "ship",  "garden", "clock", "letter", "hill"};
static const char *const VERBS[] = {"sees", "follows", "hides", "carries", "meets", "finds"};
static const char *const ADJECTIVES[2][4] = {{"dull", "grim", "sour", "cruel"},
                                             {"bright", "gentle", "sweet", "merry"}};
static const char *const COLOURS[] = {"red", "green", "blue", "yellow"};
static const char *const CLUES[] = {"fire", "grass", "sea", "sun"};

static uint32_t draw(uint64_t *stream, size_t bound)
{
    return random_below(*stream = random_at(*stream, 0), (uint32_t)bound);
}

#define PICK(stream, words) (words)[draw(stream, COUNT_OF(words))]

static uint64_t stream_of(const Generator *generator, uint64_t number)
{
    return random_at(random_mix(generator->seed), number);
}

static void append_opinion(const Generator *generator, uint64_t number, Bytes *out)
{
    uint64_t stream = stream_of(generator, number);
    uint32_t phrases = 1 + 2 * draw(&stream, 3), kind = 0;
    bytes_print(out, "{\"text\": \"");
    for (uint32_t i = 0; i < phrases; i++) {
        uint32_t is_kind = draw(&stream, 2);
        const char *adjective = PICK(&stream, ADJECTIVES[is_kind]), *noun = PICK(&stream, NOUNS);
        bytes_print(out, "the %s %s %s", adjective, noun,
                    i + 1 < phrases ? PICK(&stream, VERBS) : ".");
        bytes_append(out, " ", i + 1 < phrases);
        kind += is_kind;
    }
    bytes_print(out, "\", \"label\": \"%s\"}\n", 2 * kind > phrases ? "kind" : "unkind");
}

static void append_nouns(uint64_t *stream, uint64_t count, Bytes *out)
{
    while (count--)
        bytes_print(out, "%s ", PICK(stream, NOUNS));
}

static void append_question(const Generator *generator, uint64_t number, Bytes *out)
{
    uint64_t stream = stream_of(generator, number);
    uint32_t answer = draw(&stream, COUNT_OF(COLOURS)), rotation = draw(&stream, COUNT_OF(COLOURS));
    bool has_clue_in_context = generator->before || generator->after;
    bytes_print(out, "{\"id\": \"%" PRIu64 "\", \"question\": \"like %s ?\", \"context\": \"",
                number, has_clue_in_context ? "what" : CLUES[answer]);
    size_t start = out->size, offset = 0;
    if (generator->before)
        bytes_print(out, "%s ", CLUES[answer]);
    append_nouns(&stream, has_clue_in_context ? generator->before : draw(&stream, 40), out);
    for (uint32_t i = 0; i < COUNT_OF(COLOURS); i++) {
        offset = (i + rotation) % COUNT_OF(COLOURS) == answer ? out->size - start : offset;
        bytes_print(out, "%s ", COLOURS[(i + rotation) % COUNT_OF(COLOURS)]);
    }
    append_nouns(&stream, has_clue_in_context ? generator->after : draw(&stream, 40), out);
    bytes_print(out, "%s\", \"answers\": [{\"text\": \"%s\", \"answer_start\": %zu}]}\n",
                generator->after ? CLUES[answer] : ".", COLOURS[answer], offset);
}

static void append_tagged(const Generator *generator, uint64_t number, Bytes *out)
{
    static const char *const NAMES[] = {"Avon", "Brook",     "Dale",   "Florence",
                                        "Glen", "Jean-Paul", "O'Hara", "Sydney"};
    static const char *const KINDS[2][3] = {{"with", "B-person", "I-person"},
                                            {"near", "B-place", "I-place"}};
    uint64_t stream = stream_of(generator, number);
    const char *words[2][20];
    size_t count = 0;
    for (uint32_t phrases = 1 + draw(&stream, 3); phrases--;) {
        words[0][count] = PICK(&stream, NOUNS);
        words[1][count++] = "O";
        const char *const *kind = PICK(&stream, KINDS);
        for (uint32_t i = 0, size = draw(&stream, 3); size && i <= size; i++) {
            words[0][count] = i ? PICK(&stream, NAMES) : kind[0];
            words[1][count++] = i ? kind[i] : "O";
        }
        words[0][count] = phrases ? PICK(&stream, VERBS) : ".";
        words[1][count++] = "O";
    }
    for (size_t list = 0; list < 2; list++) {
        bytes_print(out, list ? "], \"ner_tags\": [" : "{\"tokens\": [");
        for (size_t i = 0; i < count; i++)
            bytes_print(out, "%s\"%s\"", i ? ", " : "", words[list][i]);
    }
    bytes_print(out, "]}\n");
}

/* `between` follows the sentence, and `end` its translation. */
static void append_pair(const Generator *generator, uint64_t number, const char *between,
                        const char *end, Bytes *out)
{
    uint64_t stream = stream_of(generator, number);
    const char *words[2][12];
    size_t count = 0;
    for (uint32_t phrases = 1 + draw(&stream, 3); phrases--; count += phrases > 0) {
        uint32_t polarity = draw(&stream, 3);
        size_t size = polarity < 2 ? 2 : 1;
        words[0][count + size - 1] = words[1][count] = PICK(&stream, NOUNS);
        if (polarity < 2)
            words[0][count] = words[1][count + 1] = PICK(&stream, ADJECTIVES[polarity]);
        count += size;
        words[0][count] = words[1][count] = PICK(&stream, VERBS);
    }
    for (size_t i = 0; i < count; i++)
        bytes_print(out, "%s%s", words[0][i], i + 1 < count ? " " : between);
    for (size_t i = 0; i < count; i++) {
        for (size_t at = strlen(words[1][i]); at--;)
            bytes_append(out, words[1][i] + at, 1);
        bytes_print(out, "%s", i + 1 < count ? " " : end);
    }
}

void synthetic_opinions(const Generator *generator, uint64_t first, uint64_t count, Bytes *out)
{
    for (uint64_t i = 0; i < count; i++)
        append_opinion(generator, generator->skip + first + i, out);
}

void synthetic_questions(const Generator *generator, uint64_t first, uint64_t count, Bytes *out)
{
    for (uint64_t i = 0; i < count; i++)
        append_question(generator, generator->skip + first + i, out);
}

void synthetic_entities(const Generator *generator, uint64_t first, uint64_t count, Bytes *out)
{
    for (uint64_t i = 0; i < count; i++)
        append_tagged(generator, generator->skip + first + i, out);
}

void synthetic_pairs(const Generator *generator, uint64_t first, uint64_t count, Bytes *out)
{
    for (uint64_t i = 0; i < count; i++)
        append_pair(generator, generator->skip + first + i, "\t", "\n", out);
}

void synthetic_matches(const Generator *generator, uint64_t first, uint64_t count, Bytes *out)
{
    for (uint64_t i = 0; i < count; i++) {
        bytes_print(out, "{\"anchor\": \"");
        append_pair(generator, generator->skip + first + i, "\", \"positive\": \"", "\"}\n", out);
    }
}
