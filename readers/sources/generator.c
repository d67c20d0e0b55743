#include "readers/sources/generator.h"

#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum {
    COUNTS = 13,
    IDS = 26,
    LONGEST_ROW = 2 + COUNTS * 8 + IDS * 9 + 8,
    RANKS_WITHOUT_CHURN = 1000
};

const Generator GENERATOR_DEFAULTS = {.rows = 1000000, .seed = 1, .drift = 20000000};

/* How many values each category has in Criteo's Kaggle log. */
static const uint32_t VALUES[IDS] = {
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};
static const uint8_t PAIRS[][2] = {{5, 13}, {8, 16}, {19, 22}, {21, 24}};

typedef struct SyntheticRow {
    uint32_t counts[COUNTS], ids[IDS]; /* UINT32_MAX where the cell is empty */
    float probability;
    bool click;
} SyntheticRow;

/* A rank below `values`, with a probability roughly proportional to 1 / (rank + 1). The bits pick a
 * power of two, and then a rank between that and the next. */
static uint32_t draw_zipf_rank(uint32_t bits, uint32_t values)
{
    uint32_t octaves = 31 - (uint32_t)__builtin_clz(values + 1);
    uint64_t top =
        ((uint64_t)octaves << 24) + (((uint64_t)values + 1) << 24 >> octaves) - (1U << 24);
    uint64_t point = bits * top >> 32;
    return (uint32_t)(((point & 0xffffff) | 1U << 24) << (point >> 24) >> 24) - 1;
}

/* A random weight in [-1, 1). */
static float effect(uint64_t bits)
{
    return 2 * random_unit(bits) - 1;
}

static bool is_empty(uint64_t bits, size_t column)
{
    return (uint8_t)bits < (column % 4 == 3 ? 64 : 0);
}

static SyntheticRow draw_row(const Generator *generator, uint64_t row)
{
    SyntheticRow draw;
    uint64_t stream = random_at(random_mix(generator->seed), row += generator->skip);
    uint64_t period = generator->drift ? row / generator->drift : 0;
    float progress =
        generator->drift ? (float)(row % generator->drift) / (float)generator->drift : 0;
    float logit = -1.2F, pair_factors[IDS];
    for (size_t i = 0; i < COUNTS; i++) {
        uint64_t bits = random_at(stream, i);
        uint32_t octaves = 4 + (uint32_t)(i * 5 % 13),
                 count = draw_zipf_rank((uint32_t)(bits >> 32), 1U << octaves);
        float size = (float)(31 - __builtin_clz(count + 1)) / (float)octaves - 0.5F;
        draw.counts[i] = is_empty(bits, i) ? UINT32_MAX : count;
        logit += is_empty(bits, i) ? 0 : size * effect(random_at(1, i));
    }
    for (size_t i = 0; i < IDS; i++) {
        uint64_t bits = random_at(stream, COUNTS + i);
        uint32_t values = generator->ids ? (uint32_t)MINIMUM(generator->ids, VALUES[i]) : VALUES[i];
        uint64_t rank = draw_zipf_rank((uint32_t)(bits >> 32), values),
                 id = random_at(i << 32, rank);
        if (generator->churn && rank >= RANKS_WITHOUT_CHURN)
            id = random_at(id, (row + id % generator->churn) / generator->churn);
        float weight = effect(id);
        if (i % 5 == 0)
            weight = (1 - progress) * effect(random_at(id, period)) +
                     progress * effect(random_at(id, period + 1));
        draw.ids[i] = is_empty(bits, i) ? UINT32_MAX : (uint32_t)id >> 1;
        pair_factors[i] = is_empty(bits, i) ? 0 : effect(id << 24);
        logit += is_empty(bits, i) ? 0 : weight * (VALUES[i] > 100000 ? 0.2F : 0.4F);
    }
    for (size_t i = 0; i < COUNT_OF(PAIRS); i++)
        logit += 1.2F * pair_factors[PAIRS[i][0]] * pair_factors[PAIRS[i][1]];
    draw.probability = 1 / (1 + expf(-logit));
    draw.click = random_unit(random_at(stream, COUNTS + IDS)) < draw.probability;
    return draw;
}

static char *put_decimal(char *at, uint32_t value)
{
    char *end = at + 1 + (value >= 10) + (value >= 100) + (value >= 1000) + (value >= 10000);
    for (char *digit = end; digit > at; value /= 10)
        *--digit = (char)('0' + value % 10);
    return end;
}

/* Spreads the eight nibbles over eight bytes, and turns them all into digits at once. */
static char *put_hex(char *at, uint64_t value)
{
    value = (value | value << 16) & 0x0000ffff0000ffffU;
    value = (value | value << 8) & 0x00ff00ff00ff00ffU;
    value = (value | value << 4) & 0x0f0f0f0f0f0f0f0fU;
    uint64_t letters = (value + 0x0606060606060606U) >> 4 & 0x0101010101010101U;
    value += 0x3030303030303030U + letters * ('a' - '0' - 10);
    memcpy(at, &value, sizeof value);
    return at + sizeof value;
}

void generator_append(const Generator *generator, uint64_t first, uint64_t count, Bytes *out)
{
    char *start = bytes_reserve(out, count * LONGEST_ROW), *at = start;
    for (uint64_t row = first; row < first + count; row++) {
        SyntheticRow draw = draw_row(generator, row);
        *at++ = draw.click ? '1' : '0';
        for (size_t i = 0; i < COUNTS; i++) {
            *at++ = '\t';
            at = draw.counts[i] == UINT32_MAX ? at : put_decimal(at, draw.counts[i]);
        }
        for (size_t i = 0; i < IDS; i++) {
            *at++ = '\t';
            at = draw.ids[i] == UINT32_MAX ? at : put_hex(at, draw.ids[i]);
        }
        *at++ = '\n';
    }
    out->size += (size_t)(at - start);
}

double generator_best_auc(const Generator *generator)
{
    enum { BINS = 1024, SAMPLE = 20000 };
    double clicks[BINS + 1] = {0}, others[BINS + 1] = {0}, area = 0, positives = 0, negatives = 0;
    uint64_t count = MINIMUM(generator->rows, SAMPLE);
    for (uint64_t i = 0; i < count; i++) {
        float probability = draw_row(generator, generator->rows / count * i).probability;
        clicks[(int)(probability * BINS)] += probability;
        others[(int)(probability * BINS)] += 1 - probability;
    }
    for (size_t i = 0; i <= BINS; i++) {
        area += clicks[i] * (negatives + others[i] / 2);
        positives += clicks[i];
        negatives += others[i];
    }
    return area / (positives * negatives);
}

static bool parse_count(const char *text, uint64_t *count)
{
    char *end;
    double value = strtod(text, &end);
    static const char UNITS[] = "kKMG";
    const char *unit = *end ? strchr(UNITS, *end) : NULL;
    static const double FACTORS[] = {1e3, 1e3, 1e6, 1e9};
    if (unit)
        value *= FACTORS[unit - UNITS];
    bool valid =
        end > text && !end[unit != NULL] && value >= 0 && value < 0x1p53 && value == floor(value);
    *count = valid ? (uint64_t)value : 0;
    return valid;
}

bool generator_parse(const char *text, Generator *generator, Error *error)
{
    *generator = GENERATOR_DEFAULTS;
    const struct {
        const char *prefix;
        uint64_t *value;
    } options[] = {{"seed=", &generator->seed},   {"skip=", &generator->skip},
                   {"ids=", &generator->ids},     {"drift=", &generator->drift},
                   {"churn=", &generator->churn}, {"before=", &generator->before},
                   {"after=", &generator->after}};
    Strings pieces = {0};
    strings_split(&pieces, text, ',');
    bool valid = pieces.count && parse_count(pieces.items[0], &generator->rows) && generator->rows;
    for (size_t i = 1; valid && i < pieces.count; i++) {
        valid = false;
        for (size_t j = 0; j < COUNT_OF(options); j++)
            if (!strncmp(pieces.items[i], options[j].prefix, strlen(options[j].prefix)))
                valid = parse_count(pieces.items[i] + strlen(options[j].prefix), options[j].value);
    }
    strings_free(&pieces);
    if (valid)
        return true;
    return error_usage(error,
                       "synth:%s is not synth:ROWS[,seed=S][,skip=N][,ids=N]"
                       "[,drift=N][,churn=N][,before=N][,after=N]",
                       text);
}
