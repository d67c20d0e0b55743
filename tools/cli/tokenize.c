#include "tools/cli/command.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/tokenizer.h"
#include "readers/tokenizers/unicode.h"
#include "trainer/tasks/text/model_init.h"

#include <fcntl.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 17, LONGEST_NUMBER = 11 };

typedef struct Tokenizing {
    const Tokenizer *tokenizer;
    bool with_offsets;
    Tokens tokens;
    Bytes out;
} Tokenizing;

static char *put_number(char *to, size_t number, char after)
{
    size_t size = 1;
    for (size_t bound = 10; number >= bound; bound *= 10)
        size++;
    for (size_t i = size; i-- > 0; number /= 10)
        to[i] = (char)('0' + number % 10);
    to[size] = after;
    return to + size + 1;
}

/* Converts a byte offset to characters. It counts from the previous offset, which is always
 * near. */
static size_t characters_before(Slice line, size_t offset, size_t *byte, size_t *character)
{
    if (offset < *byte)
        *character -= unicode_count(line.text + offset, *byte - offset);
    else
        *character += unicode_count(line.text + *byte, offset - *byte);
    *byte = offset;
    return *character;
}

static void append_line(Tokenizing *job, Slice line)
{
    Tokens *tokens = &job->tokens;
    line.size -= line.size && slice_end(line)[-1] == '\r';
    tokens->count = 0;
    tokens_reserve(tokens, 1);
    tokens->items[tokens->count++] = job->tokenizer->opening;
    tokenizer_encode(job->tokenizer, line, 0, tokens);
    tokens_reserve(tokens, 1);
    tokens->items[tokens->count++] = job->tokenizer->closing;
    char *to = bytes_reserve(&job->out, tokens->count * 3 * LONGEST_NUMBER);
    for (size_t i = 0, byte = 0, character = 0; i < tokens->count; i++) {
        to = put_number(to, token_id(tokens->items[i]), job->with_offsets ? ':' : ' ');
        if (job->with_offsets) {
            to = put_number(
                to, characters_before(line, token_start(tokens->items[i]), &byte, &character), ':');
            to = put_number(
                to, characters_before(line, token_end(tokens->items[i]), &byte, &character), ' ');
        }
    }
    to[-1] = '\n';
    job->out.size = (size_t)(to - job->out.data);
}

static bool tokenize(Tokenizing *job, int descriptor, const char *name, Error *error)
{
    Bytes text = {0};
    bool going = true, is_first = true;
    for (ssize_t got = 1; going && got > 0;) {
        char *fresh = bytes_reserve(&text, READ_BYTES);
        if ((got = read(descriptor, fresh, READ_BYTES)) < 0 ||
            text.size + READ_BYTES >= LONGEST_TEXT) {
            going = got < 0 ? error_system(error, "cannot read %s", name)
                            : error_set(error, "%s has a line that is too long", name);
            break;
        }
        const char *last = memrchr(fresh, '\n', (size_t)got);
        text.size += (size_t)got;
        size_t whole = last ? (size_t)(last + 1 - text.data) : 0;
        if (!got)
            whole = text.size;
        size_t mark = is_first ? bom_size(text.data, whole) : 0;
        is_first &= !whole;
        job->out.size = 0;
        for (Slice rest = {text.data + mark, whole - mark}; rest.size;)
            append_line(job, slice_take(&rest, '\n'));
        if (whole)
            memmove(text.data, text.data + whole, text.size -= whole);
        going = command_print(job->out.data, job->out.size, error) && command_flush(error);
    }
    bytes_free(&text);
    return going;
}

static bool run(const Arguments *arguments, Error *error)
{
    const Strings *operands = &arguments->operands;
    const char *name = operands->count > 1 ? operands->items[1] : "-";
    Config config = {0};
    bool valid = arguments_config(arguments, &config, error);
    if (valid && config.data.encoding) {
        error_usage(error, "`tokenize` reads only UTF-8, so it cannot take data.encoding");
        valid = error_hint(error, "Pipe the input through `iconv -f %s -t UTF-8`.",
                           config.data.encoding);
    }
    config_free(&config);
    if (!valid)
        return false;
    arguments_warn_unused(arguments, "tokenize");
    json_t *files = model_init_read_tokenizer(operands->items[0], error);
    Tokenizer *tokenizer = files ? tokenizer_open(files, false, error) : NULL;
    json_decref(files);
    if (!tokenizer)
        return files && error_prefix(error, "%s", operands->items[0]);
    Tokenizing job = {tokenizer, arguments_flag(arguments, "--offsets"), .tokens = {0}};
    int descriptor = strcmp(name, "-") ? open(name, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    bool done =
        descriptor < 0 ? error_system(error, "%s", name) : tokenize(&job, descriptor, name, error);
    if (descriptor > STDIN_FILENO)
        close(descriptor);
    tokens_free(&job.tokens);
    bytes_free(&job.out);
    tokenizer_close(tokenizer);
    return done;
}

const Command command_tokenize = {"tokenize",
                                  "MODEL [INPUT] [--offsets]",
                                  "Prints a line of token ids for each line of plain text; with "
                                  "--offsets, as ID:START:END in characters.",
                                  {"--offsets"},
                                  1,
                                  2,
                                  run};
