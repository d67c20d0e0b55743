#include "readers/tokenizers/stated_settings.h"

#include "readers/tokenizers/loading.h"

static const char FILE_NAME[] = "tokenizer_config.json";

static bool is_translators(const json_t *files)
{
    return json_object_get(files, "source.dict");
}

static void write_file(json_t *files, const char *name, const json_t *content)
{
    Bytes text = {0};
    json_append(&text, content, true);
    json_object_set_new(files, name, json_stringn_nocheck(text.data, text.size));
    bytes_free(&text);
}

/* Takes over `options`. */
static void write_options(json_t *files, json_t *options)
{
    write_file(files, FILE_NAME, options);
    json_decref(options);
}

/* Without a template, a WordPiece tokenizer.json could not have the generic class. The model's type
 * would then imply BERT's class, which ignores the file's own rules. */
static void state_template(Loading *loading, json_t *files)
{
    const Tokenizer *tokenizer = loading->tokenizer;
    if (loading->model != TOKENIZER_WORDPIECE || !loading_has_json(loading) ||
        loading->settings.class || loading->has_template)
        return;
    json_object_set_new(
        loading->whole, "post_processor",
        json_pack("{ss s[si] s[si]}", "type", "BertProcessing", "cls",
                  special_tokens_name(loading, "cls_token"), (int)tokenizer->opening, "sep",
                  special_tokens_name(loading, "sep_token"), (int)tokenizer->closing));
    write_file(files, "tokenizer.json", loading->whole);
    loading->has_template = true;
}

/* Only a whole tokenizer.json suits the generic class. Returns NULL if no class does. */
static const char *choose_class(const Loading *loading)
{
    const TokenizerSettings *settings = &loading->settings;
    if (settings->class)
        return settings->class->name;
    if (!loading_has_json(loading))
        return loading->model == TOKENIZER_BPE ? "RobertaTokenizer" : "BertTokenizer";
    if (settings->is_generic)
        return GENERIC_TOKENIZER_CLASS;
    for (const char *const *key = OVERRIDING_OPTIONS; *key; key++)
        if (json_object_get(settings->options, *key))
            return NULL;
    return loading->has_template ? GENERIC_TOKENIZER_CLASS : NULL;
}

static void describe(const Loading *loading, json_t *options)
{
    const Tokenizer *tokenizer = loading->tokenizer;
    const char *class = choose_class(loading);
    bool is_generic = string_equals(class, GENERIC_TOKENIZER_CLASS);
    json_t *implied = json_object();
    if (class)
        json_object_set_new(implied, "tokenizer_class", json_string(class));
    if (is_generic && tokenizer->has_segments)
        json_object_set_new(implied, "model_input_names",
                            json_pack("[sss]", "input_ids", "token_type_ids", "attention_mask"));
    const char *padding = special_tokens_name(loading, "pad_token");
    if (is_generic && json_object_get(loading->added, padding))
        json_object_set_new(implied, "pad_token", json_string(padding));
    if (!is_generic && tokenizer->encode_normalizes) {
        const WordpieceRules *rules = &loading->bert_rules;
        json_object_set_new(implied, "do_lower_case", json_boolean(rules->lowers));
        if (rules->strips_accents != rules->lowers)
            json_object_set_new(options, "strip_accents", json_boolean(rules->strips_accents));
        if (!rules->splits_ideographs)
            json_object_set_new(implied, "tokenize_chinese_chars", json_false());
    }
    json_object_update_missing(options, implied);
    json_decref(implied);
}

bool tokenizer_state_class(json_t *files, Error *error)
{
    if (is_translators(files))
        return true;
    Loading loading = {.files = files};
    json_t *options = NULL;
    if (loading_run(&loading, error))
        options = tokenizer_file_parse(files, FILE_NAME, error);
    bool is_open = options;
    if (is_open && !loading.settings.has_first_rules) {
        state_template(&loading, files);
        describe(&loading, options);
    }
    loading_free(&loading);
    if (is_open)
        write_options(files, options);
    return is_open;
}

bool tokenizer_state_length(json_t *files, size_t longest, size_t positions, Error *error)
{
    if (is_translators(files))
        return true;
    json_t *options = tokenizer_file_parse(files, FILE_NAME, error);
    if (!options)
        return false;
    size_t stated = tokenizer_stated_length(options);
    if (!longest)
        longest = stated && (stated <= positions || !positions) ? stated : positions;
    if (longest)
        json_object_set_new(options, "model_max_length", json_count(longest));
    if (!json_object_get(options, TOKENIZER_RULES_KEY))
        json_object_set_new(options, TOKENIZER_RULES_KEY, json_count(TOKENIZER_RULES));
    write_options(files, options);
    return true;
}

/* A file that cannot be parsed is reported when the tokenizer is opened. */
void tokenizer_state_first_rules(json_t *files)
{
    json_t *options = tokenizer_file_parse(files, FILE_NAME, &(Error){0});
    if (!options || is_translators(files) || json_object_get(options, TOKENIZER_RULES_KEY)) {
        json_decref(options);
        return;
    }
    json_object_set_new(options, TOKENIZER_RULES_KEY, json_count(1));
    write_options(files, options);
}
