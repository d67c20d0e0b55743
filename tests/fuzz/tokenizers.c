/* Fuzzes a tokenizer's files, and the text that it is given. Every token must be one of its own,
 * and lie in the text. */
#include "tests/fuzz/samples.h"

#include "readers/tokenizers/tokenizer.h"

#include <assert.h>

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
    if (is_sound)
        sound[damage.number] = tokenizer;
    else
        tokenizer_close(tokenizer);
    tokens_free(&tokens);
    bytes_free(&text);
    json_decref(damage.files);
    return 0;
}
