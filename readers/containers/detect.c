#include "readers/containers/deliver.h"

#include "pipeline/base/encoding_compat.h"
#include "pipeline/base/memory.h"
#include "readers/containers/archive.h"
#include "readers/containers/command.h"
#include "readers/containers/record_file.h"
#include "readers/containers/table_file.h"
#include "readers/formats/flatten.h"

#include <fnmatch.h>
#include <stdlib.h>

enum { MOST_LAYERS = 8, TAR_BLOCK = 512, TAR_MAGIC_AT = 257 };

typedef enum Content {
    CONTENT_TEXT,
    CONTENT_GZIP,
    CONTENT_COMPRESSED,
    CONTENT_ARCHIVE,
    CONTENT_RECORDS, /* any of record_file.h */
    CONTENT_TABLE,   /* Parquet, ORC or Arrow */
    CONTENT_ENCODED, /* text in data.encoding */
    CONTENT_UTF16,   /* recognised without data.encoding */
    CONTENT_RETURNS, /* lines that end in a lone CR */
    CONTENT_JSON,    /* JSON that does not have one record on each line */
} Content;

#define MAGIC(text, at, content)            \
    {                                       \
        text, sizeof(text) - 1, at, content \
    }
static const struct {
    const char *bytes;
    size_t size, at;
    Content content;
} MAGICS[] = {
    MAGIC("\x1f\x8b", 0, CONTENT_GZIP),
    MAGIC("1AY&SY", 4, CONTENT_COMPRESSED),           /* bzip2 */
    MAGIC("\x17rE8P\x90", 4, CONTENT_COMPRESSED),     /* bzip2 of nothing */
    MAGIC("\3757zXZ", 0, CONTENT_COMPRESSED),         /* xz */
    MAGIC("\x28\xb5\x2f\xfd", 0, CONTENT_COMPRESSED), /* zstd */
    MAGIC("\x2a\x4d\x18", 1, CONTENT_COMPRESSED),     /* zstd, after a skippable frame */
    MAGIC("\x04\x22\x4d\x18", 0, CONTENT_COMPRESSED), /* lz4 */
    MAGIC("\x02\x21\x4c\x18", 0, CONTENT_COMPRESSED), /* lz4's legacy frames */
    MAGIC("PK\3\4", 0, CONTENT_ARCHIVE),
    MAGIC("PK\5\6", 0, CONTENT_ARCHIVE),
    MAGIC("ustar\0", TAR_MAGIC_AT, CONTENT_ARCHIVE),
    MAGIC("ustar  \0", TAR_MAGIC_AT, CONTENT_ARCHIVE),
};

static bool is_whole_line_of_text(const char *bytes, size_t size)
{
    size_t at = 0;
    while (at < size && ((unsigned char)bytes[at] >= ' ' || bytes[at] == '\t' || bytes[at] == '\r'))
        at++;
    return at < size && bytes[at] == '\n' && (unsigned char)*bytes < 0xfd;
}

static Slice sample_ahead(const Stream *stream)
{
    return (Slice){stream_ahead(stream), MINIMUM(stream_ahead_size(stream), SAMPLE_SIZE)};
}

static Content recognise_container(const char *bytes, size_t size)
{
    if (record_file_by_magic(bytes, size))
        return CONTENT_RECORDS;
    for (size_t i = 0; i < COUNT_OF(MAGICS); i++)
        if (size >= MAGICS[i].at + MAGICS[i].size &&
            !memcmp(bytes + MAGICS[i].at, MAGICS[i].bytes, MAGICS[i].size))
            return MAGICS[i].content;
    if (table_recognise(bytes, size, &(TableKind){0}))
        return CONTENT_TABLE;
    return CONTENT_TEXT;
}

static const char *assumed_encoding(const Stream *stream)
{
    return encoding_assumed(TEXT_UNIT_STREAM, stream_ahead(stream), stream_ahead_size(stream));
}

/* Reads as few bytes as it can, since the input may be a terminal. */
static bool recognise(Stream *stream, const Config *config, bool is_converted, Content *content,
                      Error *error)
{
    while (!stream->ended && stream_ahead_size(stream) < TAR_BLOCK &&
           !is_whole_line_of_text(stream_ahead(stream), stream_ahead_size(stream)))
        if (!stream_peek(stream, stream_ahead_size(stream) + 1, error))
            return false;
    const char *bytes = stream_ahead(stream);
    size_t size = stream_ahead_size(stream);
    *content = is_converted ? CONTENT_TEXT : recognise_container(bytes, size);
    if (*content == CONTENT_TEXT && !is_converted) {
        RecordFileKind records;
        if (!record_file_recognise(stream, config, &records, error))
            return false;
        bytes = stream_ahead(stream);
        size = stream_ahead_size(stream);
        if (records)
            *content = CONTENT_RECORDS;
        else if (config->data.encoding)
            *content = CONTENT_ENCODED;
        else if (assumed_encoding(stream))
            *content = CONTENT_UTF16;
    }
    if (*content != CONTENT_TEXT || memchr(bytes, '\n', size))
        return true;

    if (!stream_peek(stream, SAMPLE_SIZE, error))
        return false;
    Slice sample = sample_ahead(stream);
    if (!memchr(sample.text, '\n', sample.size) &&
        memchr(sample.text, '\r', sample.size - (sample.size > 0)))
        *content = CONTENT_RETURNS;
    return true;
}

/* Looks at a full sample, so that the answer does not depend on how the bytes arrive. With `eager`,
 * a caller is waiting for each record, so it stops as soon as the answer is known. */
static bool recognise_json(Stream *stream, const Config *config, bool eager, Content *content,
                           Error *error)
{
    while (!stream->ended && stream_ahead_size(stream) < SAMPLE_SIZE &&
           (!eager || flatten_is_undecided(config, sample_ahead(stream))))
        if (!stream_peek(stream, stream_ahead_size(stream) + 1, error))
            return false;
    if (flatten_is_needed(config, sample_ahead(stream)))
        *content = CONTENT_JSON;
    return true;
}

bool is_plain_text(Stream *stream, const Config *config)
{
    Content content;
    Error ignored;
    if (!recognise(stream, config, false, &content, &ignored))
        return false;
    Stream *converted = NULL;
    bool readable = true;
    if (content == CONTENT_ENCODED) {
        stream = converted = stream_to_utf8(stream, config->data.encoding, &ignored);
        readable = converted && recognise(stream, config, true, &content, &ignored);
    }
    if (readable && content == CONTENT_TEXT)
        readable = recognise_json(stream, config, false, &content, &ignored);
    stream_close(converted);
    return readable && content == CONTENT_TEXT;
}

bool is_auxiliary_file(const char *path)
{
    static const char *const PATTERNS[] = {
        ".[!.]*",      "_SUCCESS*",  "_temporary", "_*metadata", "_committed_*",
        "_started_*",  "_delta_log", "__MACOSX",   "Thumbs.db",  "desktop.ini",
        "*._COPYING_", "*.idx",      "*~",         "~$*",        "*_$folder$"};
    Strings steps = {0};
    strings_split(&steps, path, '/');
    bool found = false;
    for (size_t step = 0; step < steps.count; step++)
        for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
            found |= !fnmatch(PATTERNS[i], steps.items[step], 0);
    strings_free(&steps);
    return found;
}

bool is_dataset_extra(const char *name)
{
    return !strcmp(name, DATASET_INFO) || !strcmp(name, "state.json") ||
           !fnmatch("cache-*.arrow", name, 0);
}

/* A pattern may match the whole path, a folder in it, or the file's own name. */
static bool is_chosen(const char *pattern, const char *path)
{
    const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
    if (pattern && (!strcmp(pattern, path) || !strcmp(pattern, base)))
        return true;
    return !is_auxiliary_file(path) &&
           (!pattern || !fnmatch(pattern, path, FNM_LEADING_DIR) || !fnmatch(pattern, base, 0));
}

static bool deliver_member(Delivery delivery, Stream *archive, const char *path, Error *error)
{
    char *name = string_format("%s%s%s", delivery.name, *delivery.name ? "::" : "", path);
    char *label = string_format("%s::%s", delivery.label, path);
    delivery.name = name;
    delivery.label = label;
    delivery.members = NULL;
    bool delivered = deliver_stream(delivery, archive, error);
    free(name);
    free(label);
    return delivered;
}

static bool deliver_archive(const Delivery *delivery, Stream *stream, Error *error)
{
    Stream *archive = archive_open(stream, error);
    Bytes others = {0};
    size_t chosen = 0;
    bool readable = archive, delivered = true;
    for (const char *path; readable && delivered;) {
        if (!(readable = archive_next(archive, &path, error)) || !path)
            break;
        path += strncmp(path, "./", 2) ? 0 : 2;
        if (!strcmp(path, "[Content_Types].xml") || !strcmp(path, "mimetype")) {
            readable = error_set(error, "it is a workbook or document; save it as CSV");
        } else if (is_chosen(delivery->members, path)) {
            chosen++;
            delivered = deliver_member(*delivery, archive, path, error);
        } else if (others.size < 300) {
            bytes_print(&others, "%s%.100s", others.size ? ", " : "", path);
        }
    }
    if (readable && !chosen) {
        readable =
            error_set(error, "no member matches %s", delivery->members ? delivery->members : "*");
        if (others.size)
            error_hint(error, "It holds: %s", others.data);
    }
    bytes_free(&others);
    stream_close(archive);
    return readable ? delivered : error_prefix(error, "%s", delivery->label);
}

/* Whether the command is a decompressor, which must get the file as it is stored. */
static bool is_decompressor(const char *command)
{
    static const char *const PROGRAMS[] = {
        "zcat", "gzip", "gunzip",  "pigz", "unpigz", "bzcat",  "bzip2", "bunzip2", "xzcat",
        "xz",   "unxz", "zstdcat", "zstd", "unzstd", "lz4cat", "lz4",   "tar",     "funzip"};
    for (size_t i = 0; i < COUNT_OF(PROGRAMS); i++)
        if (slice_is((Slice){command, strcspn(command, " |")}, PROGRAMS[i]))
            return true;
    return false;
}

static Stream *open_layer(Delivery *delivery, Content content, Stream *stream, Error *error)
{
    if (content == CONTENT_GZIP)
        return stream_gunzip(stream);
    if (content == CONTENT_COMPRESSED)
        return stream_decompress(stream, error);
    if (delivery->members) {
        error_set(error, "it is not a tar or zip archive, so it has no member %s",
                  delivery->members);
        return NULL;
    }
    if (delivery->command) {
        CommandSetup setup = {delivery->command, NULL, stream,
                              delivery->sink->config->data.pipe_timeout, delivery->sink->stop};
        delivery->command = NULL;
        return stream_of_command(&setup, error);
    }
    if (content == CONTENT_JSON)
        return stream_flatten(stream, delivery->sink->config);
    if (content == CONTENT_RETURNS)
        return stream_from_carriage_returns(stream);
    if (content == CONTENT_UTF16)
        return stream_from_assumed_utf16(stream, assumed_encoding(stream), error);
    delivery->is_converted = true;
    return stream_to_utf8(stream, delivery->sink->config->data.encoding, error);
}

bool deliver_stream(Delivery delivery, Stream *stream, Error *error)
{
    Content content = CONTENT_TEXT;
    if (delivery.depth++ > MOST_LAYERS)
        return error_set(error, "%s: it is packed more than %d deep", delivery.label, MOST_LAYERS);
    bool raw = delivery.command && !delivery.members && is_decompressor(delivery.command);
    const Sink *sink = delivery.sink;
    if ((!raw && !recognise(stream, sink->config, delivery.is_converted, &content, error)) ||
        (!delivery.command && !content &&
         !recognise_json(stream, sink->config, sink->eager, &content, error)))
        return error_prefix(error, "%s", delivery.label);
    if (content == CONTENT_ARCHIVE)
        return deliver_archive(&delivery, stream, error);
    if (content == CONTENT_TABLE && !delivery.command && !delivery.members)
        return deliver_table(&delivery, stream, error);
    if ((content == CONTENT_TEXT || content == CONTENT_RECORDS) && !delivery.command &&
        !delivery.members)
        return (content == CONTENT_TEXT ? deliver_text : deliver_records)(&delivery, stream, error);

    Stream *layer = open_layer(&delivery, content, stream, error);
    if (!layer)
        return error_prefix(error, "%s", delivery.label);
    bool delivered = content == CONTENT_JSON ? deliver_text(&delivery, layer, error)
                                             : deliver_stream(delivery, layer, error);
    stream_close(layer);
    return delivered;
}
