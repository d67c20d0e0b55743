#include "readers/tokenizers/scored_pieces.h"

#include "readers/tokenizers/unigram.h"

typedef struct Scanner {
    const char *at, *end;
} Scanner;

static bool take(Scanner *scanner, char byte)
{
    while (scanner->at < scanner->end && (uint8_t)*scanner->at <= ' ')
        scanner->at++;
    bool found = scanner->at < scanner->end && *scanner->at == byte;
    scanner->at += found;
    return found;
}

/* After the opening quote. The result has both quotes, or is empty if the string does not end. */
static Slice take_string(Scanner *scanner)
{
    const char *start = scanner->at - 1;
    while (scanner->at < scanner->end) {
        char byte = *scanner->at++;
        if (byte == '"')
            return (Slice){start, (size_t)(scanner->at - start)};
        scanner->at += byte == '\\' && scanner->at < scanner->end;
    }
    return (Slice){start, 0};
}

/* Stops at the comma or the bracket that follows the value. */
static void skip_value(Scanner *scanner)
{
    for (size_t depth = 0; scanner->at < scanner->end;) {
        char byte = *scanner->at;
        bool closes = byte == ']' || byte == '}';
        if (!depth && (closes || byte == ','))
            return;
        scanner->at++;
        if (byte == '"')
            take_string(scanner);
        depth += byte == '[' || byte == '{';
        depth -= closes;
    }
}

/* Goes from the start of an object to the value of one of its keys. */
static bool enter(Scanner *scanner, const char *quoted_key)
{
    for (char before = '{'; take(scanner, before) && take(scanner, '"'); before = ',') {
        Slice key = take_string(scanner);
        if (!take(scanner, ':'))
            return false;
        if (key.size == strlen(quoted_key) && !memcmp(key.text, quoted_key, key.size))
            return true;
        skip_value(scanner);
    }
    return false;
}

Slice scored_pieces_find(Slice file)
{
    Scanner scanner = {file.text, slice_end(file)};
    if (!enter(&scanner, "\"model\"") || !enter(&scanner, "\"vocab\"") || !take(&scanner, '['))
        return (Slice){file.text, 0};
    const char *start = --scanner.at;
    skip_value(&scanner);
    return (Slice){start, (size_t)(scanner.at - start)};
}

/* Parses digits with a point, of which there are few enough to be exact as integers. */
static bool parse_plain_score(Slice text, bool as_rust, double *score)
{
    enum { MOST_DIGITS = 19 };
    uint64_t digits = 0, divisor = 1;
    bool is_negative = text.size && *text.text == '-', has_point = false;
    if (text.size == is_negative || text.size > MOST_DIGITS + (size_t)is_negative)
        return false;
    for (size_t i = is_negative; i < text.size; i++) {
        if (text.text[i] == '.' && !has_point) {
            has_point = true;
            continue;
        }
        if (!is_digit(text.text[i]))
            return false;
        digits = digits * 10 + (uint64_t)(text.text[i] - '0');
        divisor *= has_point ? 10 : 1;
    }
    *score = (double)digits / (double)divisor;
    if (!as_rust && digits >> 53) {
        /* Rounding twice is safe only for a float, which is what SentencePiece's scores are. */
        *score = (double)((long double)digits / (long double)divisor);
        if (*score != (float)*score)
            return false;
    }
    *score = is_negative ? -*score : *score;
    return true;
}

static bool take_score(Scanner *scanner, bool as_rust, double *score)
{
    take(scanner, ' '); /* only passes the spaces */
    Slice text = {scanner->at, 0};
    while (scanner->at<scanner->end && * scanner->at> ' ' && *scanner->at != ']')
        scanner->at++;
    text.size = (size_t)(scanner->at - text.text);
    if (parse_plain_score(text, as_rust, score))
        return true;
    json_t *number = json_loadb(text.text, text.size, JSON_DECODE_ANY, NULL);
    bool is_number = json_is_number(number);
    *score = json_number_value(number);
    json_decref(number);
    return is_number;
}

static bool refuse_entry(const Tokenizer *unigram, Error *error)
{
    return error_set(error, "entry %zu of its vocab is not a piece and a score",
                     unigram->spellings.count);
}

static bool add_piece(Slice quoted, double score, Tokenizer *unigram, Error *error)
{
    if (!memchr(quoted.text, '\\', quoted.size))
        return unigram_add(unigram, (Slice){quoted.text + 1, quoted.size - 2}, score, error);
    json_t *piece = json_loadb(quoted.text, quoted.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!piece)
        return refuse_entry(unigram, error);
    bool added = unigram_add(unigram, (Slice){json_string_value(piece), json_string_length(piece)},
                             score, error);
    json_decref(piece);
    return added;
}

bool scored_pieces_read(Slice list, bool as_rust, Tokenizer *unigram, Error *error)
{
    Scanner scanner = {list.text, slice_end(list)};
    for (char before = '['; take(&scanner, before); before = ',') {
        if (!take(&scanner, '[') || !take(&scanner, '"'))
            return refuse_entry(unigram, error);
        Slice quoted = take_string(&scanner);
        double score;
        if (!take(&scanner, ',') || !take_score(&scanner, as_rust, &score) || !take(&scanner, ']'))
            return refuse_entry(unigram, error);
        if (!add_piece(quoted, score, unigram, error))
            return false;
    }
    return take(&scanner, ']') || refuse_entry(unigram, error);
}
