#include "readers/tokenizers/settings.h"

#include "pipeline/base/memory.h"

static const TokenizerClass CLASSES[] = {
    {"BertTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"ConvBertTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"ElectraTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"ErnieTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"ErnieDocTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"LayoutLMTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"DPRContextEncoderTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"DPRQuestionEncoderTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"MobileBertTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"SqueezeBertTokenizer", TOKENIZER_WORDPIECE, .has_segments = true},
    {"DistilBertTokenizer", TOKENIZER_WORDPIECE, .has_segments = false},
    {"MPNetTokenizer", TOKENIZER_WORDPIECE, .is_like_roberta = true},
    {"RobertaTokenizer", TOKENIZER_BPE, .is_like_roberta = true},
    {"BartTokenizer", TOKENIZER_BPE, .is_like_roberta = true},
    {"LongformerTokenizer", TOKENIZER_BPE, .is_like_roberta = true},
    {"XLMRobertaTokenizer", TOKENIZER_UNIGRAM, .is_like_roberta = true},
    {"CamembertTokenizer", TOKENIZER_UNIGRAM, .is_like_roberta = true}};

static const char *const GENERIC_CLASSES[] = {"PreTrainedTokenizer", "TokenizersBackend"};

const char *const OVERRIDING_OPTIONS[] = {"do_lower_case", "tokenize_chinese_chars",
                                          "strip_accents", "add_prefix_space",
                                          "trim_offsets",  NULL};

/* The class of a model that names none. */
static const struct {
    const char *model_type, *class_name;
} USUAL_CLASSES[] = {{"bert", "BertTokenizer"},
                     {"distilbert", "BertTokenizer"},
                     {"electra", "BertTokenizer"},
                     {"ernie", "BertTokenizer"},
                     {"mpnet", "MPNetTokenizer"},
                     {"roberta", "RobertaTokenizer"},
                     {"xlm-roberta", "XLMRobertaTokenizer"},
                     {"data2vec-text", "RobertaTokenizer"},
                     {"camembert", "CamembertTokenizer"},
                     {"modernbert", "TokenizersBackend"}};

Slice tokenizer_file_text(const json_t *files, const char *name)
{
    const json_t *file = json_object_get(files, name);
    Slice text = {json_is_string(file) ? json_string_value(file) : "", json_string_length(file)};
    size_t mark = bom_size(text.text, text.size);
    return (Slice){text.text + mark, text.size - mark};
}

/* transformers writes "no limit" as an integer of 31 digits, which Jansson refuses. Returns where
 * such a model_max_length ends, or 0. */
static size_t find_unlimited_length(Slice text)
{
    enum { MOST_INTEGER_DIGITS = 18 };
    static const char KEY[] = "\"model_max_length\"";
    const char *at = memmem(text.text, text.size, KEY, strlen(KEY)), *end = slice_end(text);
    if (!at)
        return 0;
    for (at += strlen(KEY); at < end && (*at == ':' || is_blank(*at));)
        at++;
    const char *digits = at;
    while (at < end && is_digit(*at))
        at++;
    bool is_huge = at - digits > MOST_INTEGER_DIGITS && at < end && !strchr(".eE", *at);
    return is_huge ? (size_t)(at - text.text) : 0;
}

json_t *tokenizer_file_parse(const json_t *files, const char *name, Error *error)
{
    if (!json_object_get(files, name))
        return json_object();
    Slice text = tokenizer_file_text(files, name);
    size_t end = string_equals(name, "tokenizer_config.json") ? find_unlimited_length(text) : 0;
    if (!end)
        return json_parse_object(name, text.text, text.size, error);
    Bytes real = {0};
    bytes_append(&real, text.text, end);
    bytes_print(&real, ".0");
    bytes_append(&real, text.text + end, text.size - end);
    json_t *parsed = json_parse_object(name, real.data, real.size, error);
    bytes_free(&real);
    return parsed;
}

/* Older files call it max_len. */
size_t tokenizer_stated_length(const json_t *options)
{
    enum { LEAST = 8, MOST = 1 << 20 };
    const json_t *value = json_object_get(options, "model_max_length");
    double length = json_number_value(value ? value : json_object_get(options, "max_len"));
    return length >= 1 && length <= MOST ? MAXIMUM((size_t)length, LEAST) : 0;
}

const char *token_content(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

static bool is_class(const char *stated, const char *name)
{
    size_t size = strlen(name);
    return !strncmp(stated, name, size) && (!stated[size] || !strcmp(stated + size, "Fast"));
}

static void find_class(TokenizerSettings *settings)
{
    const char *name = json_get_string(settings->options, "tokenizer_class");
    if (!*name)
        name = json_get_string(settings->model_config, "tokenizer_class");
    settings->states_class = *name;
    const char *type = json_get_string(settings->model_config, "model_type");
    for (size_t i = 0; !*name && i < COUNT_OF(USUAL_CLASSES); i++)
        if (!strcmp(type, USUAL_CLASSES[i].model_type))
            name = USUAL_CLASSES[i].class_name;
    settings->class_name = name;
    for (size_t i = 0; i < COUNT_OF(CLASSES); i++)
        if (is_class(name, CLASSES[i].name))
            settings->class = &CLASSES[i];
    for (size_t i = 0; i < COUNT_OF(GENERIC_CLASSES); i++)
        settings->is_generic |= is_class(name, GENERIC_CLASSES[i]);
}

static bool check_options(const TokenizerSettings *settings, Error *error)
{
    const json_t *code = json_object_get(settings->options, "auto_map");
    if (json_array_size(code) || json_object_get(code, "AutoTokenizer")) {
        error_usage(error, "tokenizer_config.json: a tokenizer with auto_map is not supported");
        return error_hint(error,
                          "It names Python code in the model's repository, which is never run.");
    }
    if (json_array_size(json_object_get(settings->options, "fast_tokenizer_files")))
        return error_usage(error, "tokenizer_config.json: fast_tokenizer_files is not supported");
    if (!settings->states_class || settings->class || settings->is_generic)
        return true;
    const char *splitter = json_get_string(settings->options, "word_tokenizer_type");
    error_usage(error, "the tokenizer_class %.80s%s%.40s is not supported", settings->class_name,
                *splitter ? " with the word_tokenizer_type " : "", splitter);
    return error_hint(error, "The classes of BERT, MPNet, RoBERTa, XLM-R and CamemBERT are, and so "
                             "is " GENERIC_TOKENIZER_CLASS ", which follows a tokenizer.json.");
}

static void keep_first_options(TokenizerSettings *settings)
{
    json_t *kept = json_object();
    for (const char *const *key = OVERRIDING_OPTIONS; *key; key++)
        if (json_object_get(settings->options, *key))
            json_object_set(kept, *key, json_object_get(settings->options, *key));
    json_decref(settings->options);
    settings->options = kept;
    settings->has_first_rules = true;
}

bool tokenizer_settings_read(TokenizerSettings *settings, const json_t *files, Error *error)
{
    *settings = (TokenizerSettings){.class_name = ""};
    if (!(settings->options = tokenizer_file_parse(files, "tokenizer_config.json", error)))
        return false;
    uint64_t version = json_get_count(settings->options, TOKENIZER_RULES_KEY);
    if (version > TOKENIZER_RULES)
        return error_set(error, "tokenizer_config.json was written by a newer version");
    if (version == 1) {
        keep_first_options(settings);
        return true;
    }

    /* A config.json that cannot be parsed is the model's error, and not the tokenizer's. */
    settings->model_config = tokenizer_file_parse(files, "config.json", &(Error){0});
    if (!json_object_get(settings->options, "added_tokens_decoder")) {
        json_t *specials = tokenizer_file_parse(files, "special_tokens_map.json", error);
        if (!specials)
            return false;
        json_object_update_new(settings->options, specials);
    }
    find_class(settings);
    return check_options(settings, error);
}

void tokenizer_settings_free(TokenizerSettings *settings)
{
    json_decref(settings->options);
    json_decref(settings->model_config);
}
