/* Fuzzes a tokenizer's files, and the text that it is given. Every token must be one of its own,
 * and lie in the text. */
#include "tests/fuzz/samples.h"

#include "readers/tokenizers/stated_settings.h"
#include "readers/tokenizers/tokenizer.h"

#include <assert.h>

/* The files that a job writes for a tokenizer must open again. */
static void check_export(json_t *files)
{
    Error error = {0};
    bool is_stated =
        tokenizer_state_class(files, &error) && tokenizer_state_length(files, 0, 512, &error);
    Tokenizer *again = is_stated ? tokenizer_open(files, false, &error) : NULL;
    assert(again);
    tokenizer_close(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Tokenizer *sound[MOST_SAMPLES];
    Damage damage;
    if (!damage_take(&damage, data, size))
        return 0;
    bool is_sound = !strcmp(damage.file, "text");
    Error error = {0};
    Tokenizer *tokenizer = is_sound && sound[damage.number]
                               ? sound[damage.number]
                               : tokenizer_open(damage.files, false, &error);
    Bytes text = {0};
    Tokens tokens = {0};
    damage_read(&damage, "text", &text);
    if (explained(tokenizer, &error))
        tokenizer_encode(tokenizer, (Slice){text.data, text.size}, 0, &tokens);
    for (size_t i = 0; i < tokens.count; i++)
        assert(token_id(tokens.items[i]) < tokenizer->spellings.count &&
               token_end(tokens.items[i]) <= text.size);
    if (tokenizer)
        assert(tokenizer->opening < tokenizer->spellings.count &&
               tokenizer->closing < tokenizer->spellings.count);
    if (tokenizer && !is_sound)
        check_export(damage.files);
    if (is_sound)
        sound[damage.number] = tokenizer;
    else
        tokenizer_close(tokenizer);
    tokens_free(&tokens);
    bytes_free(&text);
    json_decref(damage.files);
    return 0;
}
