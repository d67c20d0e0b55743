/* The INI syntax of config files. */
#include "pipeline/config/config.h"

#include "pipeline/base/encoding.h"
#include "pipeline/base/encoding_compat.h"
#include "pipeline/base/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIG_SIZE = 16 << 20 };

typedef struct Parser {
    const char *at; /* in a line that ends with a NUL */
    char *origin;
    Bytes section, key, value;
} Parser;

static void skip_spaces(Parser *parser)
{
    while (isspace((unsigned char)*parser->at))
        parser->at++;
}

static void trim_end(Bytes *text)
{
    while (text->size && isspace((unsigned char)text->data[text->size - 1]))
        text->size--;
    bytes_append(text, "", 0);
}

static bool at_line_end(Parser *parser)
{
    skip_spaces(parser);
    return !*parser->at || *parser->at == '#';
}

/* Copies one character, or the value of a ${NAME}. $${ stands for a plain ${. */
static bool copy_expanded(Parser *parser, Bytes *out, Error *error)
{
    bool escaped = !strncmp(parser->at, "$${", 3);
    if (escaped || strncmp(parser->at, "${", 2) != 0) {
        bytes_append(out, parser->at + escaped, 1);
        parser->at += 1 + escaped;
        return true;
    }
    const char *end = strchr(parser->at, '}');
    if (!end)
        return error_usage(error, "%s: ${ is not closed", parser->origin);
    char *name = string_slice(parser->at + 2, (size_t)(end - parser->at - 2));
    const char *value = getenv(name);
    if (value) {
        bytes_append(out, value, strlen(value));
    } else {
        error_usage(error, "%s: the environment variable %s is not set", parser->origin, name);
        error_hint(error, "For a plain ${, write $${.");
    }
    free(name);
    parser->at = end + 1;
    return value;
}

/* The quote that closes the one at `open`, or NULL. A doubled quote stands for one. */
static const char *closing_quote(const char *open)
{
    const char *close = *open == '"' || *open == '\'' ? strchr(open + 1, *open) : NULL;
    while (close && close[1] == *open)
        close = strchr(close + 2, *open);
    return close;
}

static bool read_quoted(Parser *parser, const char *close, Bytes *out, Error *error)
{
    for (parser->at++; parser->at < close;) {
        parser->at += *parser->at == *close;
        if (!copy_expanded(parser, out, error))
            return false;
    }
    parser->at += *parser->at != '\0';
    return true;
}

static bool read_key(Parser *parser, Error *error)
{
    const char *close = closing_quote(parser->at);
    if (close) {
        if (!read_quoted(parser, close, &parser->key, error))
            return false;
        skip_spaces(parser);
    } else {
        size_t size = strcspn(parser->at, "=");
        bytes_append(&parser->key, parser->at, size);
        trim_end(&parser->key);
        parser->at += size;
    }
    if (*parser->at != '=')
        return error_usage(error, "%s: expected [section] or key = value", parser->origin);
    parser->at++;
    return true;
}

/* Quotes around the whole value are removed. Other quotes stay, for the shell, and a # inside them
 * starts no comment. */
static bool read_value(Parser *parser, Error *error)
{
    skip_spaces(parser);
    const char *close = closing_quote(parser->at);
    if (close && at_line_end(&(Parser){.at = close + 1}))
        return read_quoted(parser, close, &parser->value, error);

    for (close = NULL; *parser->at;) {
        bool quoted = close && parser->at <= close;
        if (!quoted && *parser->at == '#' && isspace((unsigned char)parser->at[-1]))
            break;
        if (!quoted && !isalnum((unsigned char)parser->at[-1]))
            close = closing_quote(parser->at);
        if (!copy_expanded(parser, &parser->value, error))
            return false;
    }
    trim_end(&parser->value);
    return true;
}

static bool read_section(Parser *parser, Error *error)
{
    parser->at++;
    skip_spaces(parser);
    size_t size = strcspn(parser->at, "]");
    parser->section.size = 0;
    bytes_append(&parser->section, parser->at, size);
    trim_end(&parser->section);
    parser->at += size;
    if (!*parser->at++ || !at_line_end(parser))
        return error_usage(error, "%s: expected [section] alone on its line", parser->origin);
    return true;
}

static bool read_line(Parser *parser, Config *config, Error *error)
{
    if (at_line_end(parser) || *parser->at == ';')
        return true;
    if (*parser->at == '[')
        return read_section(parser, error) &&
               config_open_section(config, parser->section.data, parser->origin, error);
    parser->key.size = parser->value.size = 0;
    bytes_append(&parser->key, "", 0);
    bytes_append(&parser->value, "", 0);
    if (!read_key(parser, error) || !read_value(parser, error))
        return false;
    if (!parser->section.size)
        return error_usage(error, "%s: %s comes before any [section]", parser->origin,
                           parser->key.data);
    return config_add(config, parser->section.data, parser->key.data, parser->value.data,
                      parser->origin, error);
}

/* Replaces the no-break spaces and curly quotes that come with text pasted from a word processor or
 * web page, and removes a byte order mark. */
static void normalize_punctuation(char *line)
{
    static const char *const swaps[][2] = {
        {"\xc2\xa0", " "}, {"\xe2\x80\x9c", "\""}, {"\xe2\x80\x9d", "\""}, {"\xef\xbb\xbf", ""}};
    char *out = line;
    bool quoted = false;
    for (const char *in = line; *in;) {
        size_t i = 0, count = quoted ? 0 : sizeof swaps / sizeof *swaps;
        while (i < count && strncmp(in, swaps[i][0], strlen(swaps[i][0])) != 0)
            i++;
        quoted ^= *in == '"';
        if (i == count) {
            *out++ = *in++;
            continue;
        }
        in += strlen(swaps[i][0]);
        if (*swaps[i][1])
            *out++ = *swaps[i][1];
    }
    *out = '\0';
}

bool config_read_text(Config *config, const char *name, const char *text, size_t size, Error *error)
{
    if (memchr(text, '\0', size))
        return error_usage(error, "%s is not a text file", name);
    Parser parser = {0};
    char *copy = string_slice(text, size);
    bool read = true;
    size_t number = 1;
    for (char *line = copy, *next; read && *line; line = next, number++) {
        char *end = line + strcspn(line, "\r\n");
        next = end + (*end != '\0') + !strncmp(end, "\r\n", 2);
        *end = '\0';
        normalize_punctuation(line);
        parser.at = line;
        parser.origin = string_format("%s:%zu", name, number);
        read = read_line(&parser, config, error);
        free(parser.origin);
    }
    free(copy);
    bytes_free(&parser.section);
    bytes_free(&parser.key);
    bytes_free(&parser.value);
    return read;
}

/* Text that is not valid in its assumed encoding keeps its bytes. */
static bool convert_to_utf8(Bytes *text, Error *error)
{
    const char *encoding = encoding_assumed(TEXT_UNIT_CONFIG, text->data, text->size);
    if (!encoding)
        return true;
    Bytes converted = {0};
    if (!encoding_convert(encoding, text->data, text->size, &converted, error))
        return false;
    if (memchr(converted.data, INVALID_MARK, converted.size)) {
        bytes_free(&converted);
    } else {
        bytes_free(text);
        *text = converted;
    }
    return true;
}

bool config_read_file(Config *config, const char *path, Error *error)
{
    Bytes text = {0};
    bool read = file_read(path, MAX_CONFIG_SIZE, &text, error);
    if (read && !convert_to_utf8(&text, error))
        read = error_prefix(error, "%s", path);
    if (read)
        read = config_read_text(config, path, text.data, text.size, error);
    if (!read)
        error->kind = ERROR_USAGE;
    bytes_free(&config->file_text);
    config->file_text = text;
    return read;
}

void config_append_quoted(Bytes *out, const char *text, bool is_key)
{
    size_t size = strlen(text);
    bool quoted =
        strpbrk(text, is_key ? "#=[;\"'$" : "#\"'") || (is_key && !size) ||
        (size && (isspace((unsigned char)*text) || isspace((unsigned char)text[size - 1])));
    for (const char *c = text; *c; c++)
        quoted |= (unsigned char)*c >= 0x80;
    bytes_append(out, "\"", quoted);
    for (const char *c = text; *c; c++) {
        bytes_append(out, c, *c == '"' || !strncmp(c, "${", 2));
        bytes_append(out, *c == '\n' || *c == '\r' ? " " : c, 1);
    }
    bytes_append(out, "\"", quoted);
}
