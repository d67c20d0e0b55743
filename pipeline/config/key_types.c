#include "pipeline/config/key_types.h"

#include "pipeline/base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Suffix {
    const char *spellings;
    double factor;
} Suffix;

/* The word of a space-separated list that equals `text` whatever the case, or NULL. */
static const char *find_word(const char *words, const char *text)
{
    size_t size = strlen(text);
    for (const char *word = words; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (length == size && !strncasecmp(word, text, size))
            return word;
        word += length;
    }
    return NULL;
}

static bool in_range(const Key *key, double value)
{
    const char *high = strstr(key->rule, "..") + 2;
    return value >= strtod(key->rule, NULL) && (!*high || value <= strtod(high, NULL));
}

/* A finite number, then one of the suffixes; "-" among their spellings allows none. */
static bool parse_scaled(const char *text, const Suffix *suffixes, double *value)
{
    char *end;
    *value = strtod(text, &end);
    if (end == text || !isfinite(*value))
        return false;
    end += strspn(end, " ");
    for (const Suffix *suffix = suffixes; suffix->spellings; suffix++) {
        if (*end != '-' && find_word(suffix->spellings, *end ? end : "-")) {
            *value *= suffix->factor;
            return true;
        }
    }
    return false;
}

static const Suffix PLAIN[] = {{"-", 1}, {0}};
static const Suffix PERCENT[] = {{"%", 0.01}, {"-", 1}, {0}};
static const Suffix BYTES[] = {{"- b", 1},           {"k kb kib", 0x1p10}, {"m mb mib", 0x1p20},
                               {"g gb gib", 0x1p30}, {"t tb tib", 0x1p40}, {0}};
static const Suffix SECONDS[] = {
    {"ms", 1e-3},           {"s sec second seconds", 1}, {"m min minute minutes", 60},
    {"h hour hours", 3600}, {"d day days", 86400},       {0}};

static bool parse_text(const Key *key, const char *text, void *member)
{
    (void)key;
    *(const char **)member = text;
    return true;
}

/* The text has been put in lower case. */
static bool parse_name(const Key *key, const char *text, void *member)
{
    return find_word(key->rule, text) && parse_text(key, text, member);
}

/* The member is an enum, which numbers the words of the rule in their order. */
static bool parse_choice(const Key *key, const char *text, void *member)
{
    if (find_word(key->rule, "true") && find_word("yes on 1 no off 0", text))
        text = find_word("yes on 1", text) ? "true" : "false";
    const char *word = find_word(key->rule, text);
    if (!word)
        return false;
    unsigned value = 0;
    for (const char *c = key->rule; c < word; c++)
        value += *c == ' ';
    memcpy(member, &value, sizeof value);
    return true;
}

static bool parse_flag(const Key *key, const char *text, void *member)
{
    (void)key;
    *(bool *)member = find_word("true yes on 1", text);
    return *(bool *)member || find_word("false no off 0", text);
}

static bool parse_count(const Key *key, const char *text, void *member)
{
    char *end;
    errno = 0;
    uint64_t count = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || errno)
        return false;
    if (*end) { /* 1e6 or 256.0, but not 1.000, which may mean a thousand */
        double value;
        if (!parse_scaled(text, PLAIN, &value) || value != floor(value) || value > 0x1p53 ||
            (*end == '.' && strspn(end + 1, "0123456789") == 3))
            return false;
        count = (uint64_t)value;
    }
    *(uint64_t *)member = count;
    return in_range(key, (double)count);
}

static bool parse_size(const Key *key, const char *text, void *member)
{
    double value;
    if (!parse_scaled(text, BYTES, &value) || !in_range(key, value) || value > 0x1p62)
        return false;
    *(uint64_t *)member = (uint64_t)value;
    return true;
}

static bool parse_number(const Key *key, const char *text, void *member)
{
    return parse_scaled(text, PLAIN, member) && in_range(key, *(double *)member);
}

static bool parse_share(const Key *key, const char *text, void *member)
{
    return parse_scaled(text, PERCENT, member) && in_range(key, *(double *)member);
}

static bool parse_duration(const Key *key, const char *text, void *member)
{
    *(double *)member = 0;
    return (!strcmp(text, "0") || parse_scaled(text, SECONDS, member)) &&
           in_range(key, *(double *)member) && *(double *)member < 1e10;
}

static bool parse_list(const Key *key, const char *text, void *member)
{
    (void)key;
    strings_add(member, text);
    return true;
}

static bool parse_counts(const Key *key, const char *text, void *member)
{
    Counts *counts = member;
    Strings pieces = {0};
    strings_split(&pieces, text, ',');
    bool valid = pieces.count <= COUNT_OF(counts->items);
    for (counts->count = 0; valid && counts->count < pieces.count; counts->count++) {
        uint64_t count = 0;
        valid = parse_count(key, pieces.items[counts->count], &count);
        counts->items[counts->count] = (uint32_t)count;
    }
    strings_free(&pieces);
    return valid;
}

static bool parse_interval(const Key *key, const char *text, void *member)
{
    Interval *interval = member;
    return parse_count(key, text, &interval->steps) ||
           parse_duration(key, text, &interval->seconds);
}

static bool parse_amount(const Key *key, const char *text, void *member)
{
    Amount *amount = member;
    return parse_count(key, text, &amount->count) ||
           (parse_share(key, text, &amount->share) && amount->share <= 1);
}

/* URLs between commas. */
static bool parse_url(const Key *key, const char *text, void *member)
{
    for (const char *at = text; at; at = strchr(at, ',')) {
        at += strspn(at, ", ");
        if (strncmp(at, "http://", 7) != 0 && strncmp(at, "https://", 8) != 0)
            return false;
    }
    return parse_text(key, text, member);
}

const KeyType KEY_TEXT = {parse_text, "text"};
const KeyType KEY_SECRET = {parse_text, "text"};
const KeyType KEY_URL = {parse_url, "an http:// or https:// URL"};
const KeyType KEY_NAME = {parse_name, "one of"};
const KeyType KEY_CHOICE = {parse_choice, "one of"};
const KeyType KEY_FLAG = {parse_flag, "true or false"};
const KeyType KEY_COUNT = {parse_count, "a whole number"};
const KeyType KEY_SIZE = {parse_size, "a size (such as 512M or 8G) in bytes"};
const KeyType KEY_NUMBER = {parse_number, "a number (with a decimal point)"};
const KeyType KEY_SHARE = {parse_share, "a share (such as 0.05 or 5%)"};
const KeyType KEY_DURATION = {parse_duration, "a time (such as 500ms, 10s, 5m or 1d) in seconds"};
const KeyType KEY_LIST = {parse_list, "text"};
const KeyType KEY_COUNTS = {parse_counts, "up to 16 whole numbers between commas, each"};
const KeyType KEY_INTERVAL = {parse_interval, "a number of steps, or a time (such as 10s or 5m)"};
const KeyType KEY_AMOUNT = {parse_amount, "a count, or a share (such as 0.1%)"};
