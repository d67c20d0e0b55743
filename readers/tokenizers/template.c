/* Reads which special tokens go around the texts. The windows of all tasks have one token before
 * the first text, one after each text, and perhaps a second one between two texts. A tokenizer with
 * another template is refused. */
#include "readers/tokenizers/loading.h"

static bool find_special(const Loading *loading, const char *key, uint32_t *id, Error *error)
{
    const char *name = special_tokens_name(loading, key);
    if ((*id = vocabulary_find_string(&loading->tokenizer->ids, name)) != NO_TOKEN)
        return true;
    const json_t *added = *name ? json_object_get(loading->added, name) : NULL;
    if (!added)
        return error_set(error, "the vocabulary has no %.80s", name);
    *id = (uint32_t)json_get_count(added, "id");
    return true;
}

/* The template of a class, or of a tokenizer that has none. */
static bool use_usual(const Loading *loading, Error *error)
{
    Tokenizer *tokenizer = loading->tokenizer;
    const TokenizerClass *class = loading->settings.class;
    bool is_unigram = loading->model == TOKENIZER_UNIGRAM;
    tokenizer->doubles_closing =
        class ? class->is_like_roberta : loading->model != TOKENIZER_WORDPIECE;
    tokenizer->has_segments = !tokenizer->doubles_closing;
    return find_special(loading, is_unigram ? "bos_token" : "cls_token", &tokenizer->opening,
                        error) &&
           find_special(loading, is_unigram ? "eos_token" : "sep_token", &tokenizer->closing,
                        error);
}

static uint32_t valid_id(const Tokenizer *tokenizer, const json_t *id)
{
    return loading_id(id) < tokenizer->spellings.count ? (uint32_t)loading_id(id) : NO_TOKEN;
}

/* The id of an item of a template, or NO_TOKEN if it is not one special token. */
static uint32_t id_of_item(const Tokenizer *tokenizer, const json_t *processor, const json_t *item)
{
    const char *name = json_get_string(json_object_get(item, "SpecialToken"), "id");
    const json_t *token = json_object_get(json_object_get(processor, "special_tokens"), name);
    const json_t *ids = json_object_get(token, "ids");
    return json_array_size(ids) == 1 ? valid_id(tokenizer, json_array_get(ids, 0)) : NO_TOKEN;
}

/* Whether a template has these items and segments. In `items`, A and B are the texts, ( is the
 * opening token and ) the closing one. */
static bool has_form(const Tokenizer *tokenizer, const json_t *processor, const char *key,
                     const char *items, const char *segments)
{
    const json_t *template = json_object_get(processor, key);
    if (json_array_size(template) != strlen(items))
        return false;
    for (size_t i = 0; items[i]; i++) {
        json_t *item = json_array_get(template, i);
        const json_t *fields = json_object_iter_value(json_object_iter(item));
        if (json_get_count(fields, "type_id") != (uint64_t)(segments[i] - '0'))
            return false;
        if (items[i] == 'A' || items[i] == 'B') {
            if (*json_get_string(json_object_get(item, "Sequence"), "id") != items[i])
                return false;
        } else if (id_of_item(tokenizer, processor, item) !=
                   (items[i] == '(' ? tokenizer->opening : tokenizer->closing)) {
            return false;
        }
    }
    return true;
}

static bool read_template(Tokenizer *tokenizer, const json_t *processor, Error *error)
{
    const json_t *single = json_object_get(processor, "single");
    tokenizer->opening = id_of_item(tokenizer, processor, json_array_get(single, 0));
    tokenizer->closing = id_of_item(tokenizer, processor, json_array_get(single, 2));
    if (tokenizer->opening == NO_TOKEN || tokenizer->closing == NO_TOKEN ||
        !has_form(tokenizer, processor, "single", "(A)", "000"))
        return error_usage(error, "tokenizer.json: only a template with one special token before "
                                  "the text and one after it is supported");
    bool doubles = json_array_size(json_object_get(processor, "pair")) == 6;
    const char *items = doubles ? "(A))B)" : "(A)B)";
    tokenizer->doubles_closing = doubles;
    tokenizer->has_segments =
        has_form(tokenizer, processor, "pair", items, doubles ? "000111" : "00011");

    /* A template that was given no form for pairs has one without special tokens. */
    tokenizer->has_no_pairs =
        !tokenizer->has_segments && !has_form(tokenizer, processor, "pair", items, "000000");
    return true;
}

/* Sets `is_found` if the post-processor adds special tokens. */
static bool read_processor(Tokenizer *tokenizer, const json_t *processor, bool *is_found,
                           Error *error)
{
    const char *type = json_get_string(processor, "type");
    if (!json_is_object(processor) || !strcmp(type, "ByteLevel"))
        return true;
    if (!strcmp(type, "Sequence")) {
        const json_t *steps = json_object_get(processor, "processors");
        for (size_t i = 0; i < json_array_size(steps); i++)
            if (!read_processor(tokenizer, json_array_get(steps, i), is_found, error))
                return false;
        return true;
    }
    *is_found = true;
    if (!strcmp(type, "TemplateProcessing"))
        return read_template(tokenizer, processor, error);
    tokenizer->doubles_closing = !strcmp(type, "RobertaProcessing");
    tokenizer->has_segments = !strcmp(type, "BertProcessing");
    if (!tokenizer->doubles_closing && !tokenizer->has_segments)
        return error_usage(error, "tokenizer.json: its post_processor %.40s is not supported",
                           type);
    tokenizer->opening = valid_id(tokenizer, json_array_get(json_object_get(processor, "cls"), 1));
    tokenizer->closing = valid_id(tokenizer, json_array_get(json_object_get(processor, "sep"), 1));
    if (tokenizer->opening == NO_TOKEN || tokenizer->closing == NO_TOKEN)
        return error_set(error,
                         "tokenizer.json: its post_processor has an id that is out of range");
    return true;
}

/* transformers gives the model segments only if model_input_names has token_type_ids. */
static bool passes_segments(const TokenizerSettings *settings)
{
    const json_t *names = json_object_get(settings->options, "model_input_names");
    for (size_t i = 0; i < json_array_size(names); i++)
        if (string_equals(json_string_value(json_array_get(names, i)), "token_type_ids"))
            return true;
    if (json_is_array(names))
        return false;
    return settings->class ? settings->class->has_segments : !settings->is_generic;
}

bool template_read(Loading *loading, Error *error)
{
    const TokenizerSettings *settings = &loading->settings;
    Tokenizer *tokenizer = loading->tokenizer;
    bool is_found = false;
    if (!settings->class && !settings->has_first_rules &&
        !read_processor(tokenizer, json_object_get(loading->whole, "post_processor"), &is_found,
                        error))
        return false;
    loading->has_template = is_found;
    if (!is_found && settings->is_generic)
        return error_usage(error,
                           "tokenizer.json: a tokenizer whose post_processor adds no special "
                           "tokens is not supported");
    if (!is_found && !use_usual(loading, error))
        return false;
    tokenizer->has_segments &= passes_segments(settings);
    tokenizer->has_segments |= settings->has_first_rules;
    if (!find_special(loading, "pad_token", &tokenizer->padding, &(Error){0}))
        tokenizer->padding = 0;
    return true;
}
