/* Gathers a tokenizer's added and special tokens, which transformers has kept in four files over
 * the years. */
#include "pipeline/base/memory.h"
#include "readers/tokenizers/loading.h"

#include <stdlib.h>

enum { LONGEST_ADDED_TOKEN = 1024 };

static const struct {
    const char *key, *in_bert, *in_roberta;
} SPECIALS[] = {{"bos_token", NULL, "<s>"},        {"eos_token", NULL, "</s>"},
                {"unk_token", "[UNK]", "<unk>"},   {"sep_token", "[SEP]", "</s>"},
                {"pad_token", "[PAD]", "<pad>"},   {"cls_token", "[CLS]", "<s>"},
                {"mask_token", "[MASK]", "<mask>"}};

static const char *const LISTS[] = {"additional_special_tokens", "extra_special_tokens"};

const char *special_tokens_name(const Loading *loading, const char *key)
{
    const char *stated = token_content(json_object_get(loading->settings.options, key));
    if (stated)
        return stated;
    const TokenizerClass *class = loading->settings.class;
    bool is_wordpiece = loading->model == TOKENIZER_WORDPIECE;
    bool is_like_roberta = class ? class->is_like_roberta : !is_wordpiece;
    if (is_wordpiece && !strcmp(key, "unk_token"))
        is_like_roberta = false;
    for (size_t i = 0; i < COUNT_OF(SPECIALS); i++)
        if (!strcmp(key, SPECIALS[i].key))
            return is_like_roberta ? SPECIALS[i].in_roberta : SPECIALS[i].in_bert;
    return NULL;
}

/* A later description of a token replaces an earlier one. */
static void put_token(Loading *loading, const char *content, const json_t *flags, uint64_t id,
                      bool is_special)
{
    is_special = json_get_flag(flags, "special", is_special);
    json_object_set_new(loading->added, content,
                        json_pack("{sI sb sb sb sb sb}", "id", (json_int_t)id, "special",
                                  is_special, "normalized",
                                  json_get_flag(flags, "normalized", !is_special), "lstrip",
                                  json_get_flag(flags, "lstrip", false), "rstrip",
                                  json_get_flag(flags, "rstrip", false), "single_word",
                                  json_get_flag(flags, "single_word", false)));
}

static bool ends_with_token(const char *key)
{
    const char *ending = strrchr(key, '_');
    return string_equals(ending, "_token");
}

/* The special tokens that the settings state, in the order in which transformers numbers them. */
static json_t *list_stated(json_t *options)
{
    json_t *stated = json_array(), *token;
    const char *key;
    for (size_t i = 0; i < COUNT_OF(SPECIALS); i++)
        if (token_content(token = json_object_get(options, SPECIALS[i].key)))
            json_array_append(stated, token);
    json_object_foreach (options, key, token)
        if (ends_with_token(key) && token_content(token))
            json_array_append(stated, token);
    for (size_t i = 0; i < COUNT_OF(LISTS); i++) {
        json_t *list = json_object_get(options, LISTS[i]);
        json_object_foreach (list, key, token)
            if (token_content(token))
                json_array_append(stated, token);
        for (size_t j = 0; j < json_array_size(list); j++)
            if (token_content(json_array_get(list, j)))
                json_array_append(stated, json_array_get(list, j));
    }
    return stated;
}

static bool collect_old_file(Loading *loading, const json_t *stated, Error *error)
{
    json_t *ids = tokenizer_file_parse(loading->files, "added_tokens.json", error), *id;
    if (!ids)
        return false;
    const char *content;
    json_object_foreach (ids, content, id)
        put_token(loading, content, NULL, loading_id(id), false);
    for (size_t i = 0; i < json_array_size(stated); i++) {
        content = token_content(json_array_get(stated, i));
        if ((id = json_object_get(ids, content)))
            put_token(loading, content, NULL, loading_id(id), true);
    }
    json_decref(ids);
    return true;
}

/* The id after all those in use. */
static uint64_t next_id(const Loading *loading)
{
    uint64_t next = loading->tokenizer->spellings.count;
    const char *content;
    json_t *token;
    json_object_foreach (loading->added, content, token)
        next = MAXIMUM(next, json_get_count(token, "id") + 1);
    return next;
}

/* transformers gives a new id to a special token that the vocabulary lacks. If the model has no
 * embedding for that id, transformers fails on the token, and here it is ordinary text. */
static void collect_stated(Loading *loading, const json_t *stated)
{
    uint64_t next = next_id(loading);
    uint64_t limit = json_get_count(loading->settings.model_config, "vocab_size");
    for (size_t i = 0; i < json_array_size(stated); i++) {
        const json_t *token = json_array_get(stated, i);
        const char *content = token_content(token);
        if (!*content || json_object_get(loading->added, content))
            continue;
        uint32_t id = vocabulary_find_string(&loading->tokenizer->ids, content);
        if (id != NO_TOKEN)
            put_token(loading, content, token, id, true);
        else if (!limit || next < limit)
            put_token(loading, content, token, next++, true);
    }
}

/* A class has special tokens of its own, and so has a vocabulary that comes without a
 * tokenizer.json. The mask of RoBERTa and its like takes in the space before it. */
static void collect_usual(Loading *loading)
{
    if (!loading->settings.class && loading_has_json(loading))
        return;
    for (size_t i = 0; i < COUNT_OF(SPECIALS); i++) {
        const char *content = special_tokens_name(loading, SPECIALS[i].key);
        uint32_t id =
            content ? vocabulary_find_string(&loading->tokenizer->ids, content) : NO_TOKEN;
        if (id == NO_TOKEN || json_object_get(loading->added, content))
            continue;
        const json_t *stated = json_object_get(loading->settings.options, SPECIALS[i].key);
        put_token(loading, content, stated, id, true);
        const TokenizerClass *class = loading->settings.class;
        bool strips = !class || string_equals(class->name, "MPNetTokenizer") ||
                      string_equals(class->name, "CamembertTokenizer");
        if (strips && !strcmp(content, "<mask>") && !json_is_object(stated))
            json_object_set_new(json_object_get(loading->added, content), "lstrip", json_true());
    }
}

bool special_tokens_collect(Loading *loading, Error *error)
{
    json_t *decoder = json_object_get(loading->settings.options, "added_tokens_decoder"), *token;
    json_t *stated = list_stated(loading->settings.options);
    loading->added = json_object();
    bool collected = decoder || collect_old_file(loading, stated, error);
    const json_t *listed = json_object_get(loading->whole, "added_tokens");
    for (size_t i = 0; i < json_array_size(listed); i++) {
        token = json_array_get(listed, i);
        put_token(loading, json_get_string(token, "content"), token,
                  loading_id(json_object_get(token, "id")), false);
    }
    const char *number;
    json_object_foreach (decoder, number, token)
        put_token(loading, json_get_string(token, "content"), token,
                  is_digit(*number) ? strtoull(number, NULL, 10) : UINT64_MAX, false);
    collect_usual(loading);
    collect_stated(loading, stated);
    json_decref(stated);
    return collected;
}

static bool add_token(const Loading *loading, Slice text, const json_t *token,
                      NormalizerScratch *scratch, Error *error)
{
    Tokenizer *tokenizer = loading->tokenizer;
    if (text.size > LONGEST_ADDED_TOKEN)
        return error_usage(error, "the added token \"%.40s\" has more than %d bytes", text.text,
                           LONGEST_ADDED_TOKEN);
    uint32_t known = vocabulary_find_string(&tokenizer->ids, text.text);
    uint64_t id = known != NO_TOKEN && !loading->settings.has_first_rules
                      ? known
                      : loading_id(json_object_get(token, "id"));
    if (!tokenizer_spell(tokenizer, text, id, error))
        return false;
    if (loading->settings.has_first_rules)
        *vocabulary_add(&tokenizer->ids, text) = (uint32_t)id;
    if (json_get_flag(token, "special", false) &&
        json_get_flag(loading->settings.options, "split_special_tokens", false))
        return true;
    Literal literal = {(uint32_t)id, json_get_flag(token, "lstrip", false),
                       json_get_flag(token, "rstrip", false),
                       json_get_flag(token, "single_word", false),
                       .has_ascii_words = loading->settings.has_first_rules};
    bool is_normalized = json_get_flag(token, "normalized", false);

    /* The first rules look in the original text, where only ASCII letters may differ in case. */
    if (is_normalized && loading->settings.has_first_rules) {
        is_normalized = false;
        literal.ignores_case =
            json_get_flag(loading_part(loading, "normalizer"), "lowercase", false);
    }
    if (is_normalized)
        literals_add(&tokenizer->normalized_literals,
                     normalizer_apply(&tokenizer->normalizer, text, LONGEST_TEXT, scratch).text,
                     literal);
    else
        literals_add(&tokenizer->literals, text, literal);
    return true;
}

bool special_tokens_add(const Loading *loading, Error *error)
{
    NormalizerScratch scratch = {0};
    bool added = true;
    const char *content;
    json_t *token;
    json_object_foreach (loading->added, content, token)
        if (added && *content)
            added = add_token(loading, (Slice){content, strlen(content)}, token, &scratch, error);
    normalizer_scratch_free(&scratch);
    return added;
}
