/* Reads how each model normalises and splits a text: from its class and options, or else from
 * tokenizer.json. */
#include "pipeline/base/memory.h"
#include "readers/tokenizers/byte_pairs.h"
#include "readers/tokenizers/loading.h"
#include "readers/tokenizers/unigram.h"
#include "readers/tokenizers/wordpiece.h"

enum { METASPACE = 0x2581 };

static Slice text_of(const json_t *string)
{
    return (Slice){json_is_string(string) ? json_string_value(string) : "",
                   json_string_length(string)};
}

static bool refuse_pre_tokenizer(const json_t *part, Error *error)
{
    const char *type = json_get_string(part, "type");
    return error_usage(error, "its pre_tokenizer is %.40s, which is not supported with its model",
                       *type ? type : "missing");
}

/* The options that override tokenizer.json. A generic class has none. */
static const json_t *overrides_of(const Loading *loading)
{
    return loading->settings.is_generic ? NULL : loading->settings.options;
}

/* Only the post-processors for RoBERTa and for bytes take the spaces out of a token's offsets. */
static bool processor_trims(const Loading *loading, bool without_processor)
{
    const json_t *processor = loading_part(loading, "post_processor");
    const json_t *steps = json_object_get(processor, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (json_get_flag(json_array_get(steps, i), "trim_offsets", false))
            return true;
    bool usual =
        without_processor && (!json_is_object(processor) || loading->settings.has_first_rules);
    return json_get_flag(processor, "trim_offsets", usual);
}

/* Where nothing says whether to lower the case, a vocabulary that has capitals is cased. */
static WordpieceRules read_bert_normalizer(const Loading *loading)
{
    const json_t *normalizer = loading_part(loading, "normalizer"),
                 *options = overrides_of(loading);
    WordpieceRules rules = wordpiece_rules_read(normalizer);
    if (!part_is(normalizer, "BertNormalizer"))
        rules.lowers = vocabulary_find_string(&loading->tokenizer->ids, "The") == NO_TOKEN;
    rules.cleans |= loading->settings.class != NULL;
    rules.lowers = json_get_flag(options, "do_lower_case", rules.lowers);
    rules.splits_ideographs =
        json_get_flag(options, "tokenize_chinese_chars", rules.splits_ideographs);
    rules.strips_accents = json_get_flag(options, "strip_accents",
                                         json_get_flag(normalizer, "strip_accents", rules.lowers));
    return rules;
}

static bool finish_wordpiece(Loading *loading, Error *error)
{
    Tokenizer *tokenizer = loading->tokenizer;
    const json_t *model = loading_part(loading, "model"),
                 *normalizer = loading_part(loading, "normalizer");
    bool follows_json = loading_has_json(loading) && !loading->settings.class;
    WordpieceRules rules = {0};
    if (follows_json && !part_is(loading_part(loading, "pre_tokenizer"), "BertPreTokenizer"))
        return refuse_pre_tokenizer(loading_part(loading, "pre_tokenizer"), error);
    if (follows_json && !part_is(normalizer, "BertNormalizer")) {
        if (!normalizer_read(&tokenizer->normalizer, normalizer, error))
            return false;
    } else {
        rules = loading->bert_rules = read_bert_normalizer(loading);
        normalizer_add_bert(&tokenizer->normalizer, rules);
        tokenizer->encode_normalizes = true;
    }
    const TokenizerClass *class = loading->settings.class;
    tokenizer->trims_offsets = class ? class->is_like_roberta : processor_trims(loading, false);
    rules.longest_word = follows_json ? json_get_count(model, "max_input_chars_per_word") : 0;
    if (!rules.longest_word)
        rules.longest_word = WORDPIECE_UNCASED.longest_word;
    rules.unknown = follows_json ? json_get_string(model, "unk_token")
                                 : special_tokens_name(loading, "unk_token");
    rules.continuation = follows_json ? json_get_string(model, "continuing_subword_prefix")
                                      : WORDPIECE_UNCASED.continuation;
    return wordpiece_finish(tokenizer, rules, error);
}

static bool add_merge(Tokenizer *tokenizer, Slice both, Error *error)
{
    Slice left = slice_take(&both, ' ');
    return byte_pairs_add_merge(tokenizer, left, both, error);
}

static bool add_merges(const Loading *loading, Error *error)
{
    bool added = true;
    const json_t *merges = json_object_get(loading_part(loading, "model"), "merges");
    for (size_t i = 0; added && i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        if (json_is_string(merge))
            added = add_merge(loading->tokenizer, text_of(merge), error);
        else
            added = byte_pairs_add_merge(loading->tokenizer, text_of(json_array_get(merge, 0)),
                                         text_of(json_array_get(merge, 1)), error);
    }
    Slice rest = tokenizer_file_text(loading->files, "merges.txt");
    while (added && rest.size && !loading_has_json(loading)) {
        Slice line = tokenizer_take_line(&rest);
        if (line.size && strncmp(line.text, "#version", 8) != 0)
            added = add_merge(loading->tokenizer, line, error);
    }
    return added;
}

static bool check_byte_level(const Loading *loading, Error *error)
{
    static const char *const OPTIONS[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", "ignore_merges"};
    const json_t *splitter = loading_part(loading, "pre_tokenizer");
    if (!part_is(splitter, "ByteLevel"))
        return refuse_pre_tokenizer(splitter, error);
    if (loading->settings.has_first_rules)
        return true;
    if (!json_get_flag(splitter, "use_regex", true))
        return error_usage(error, "its pre_tokenizer has use_regex off, which is not supported");
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++) {
        const json_t *value = json_object_get(loading_part(loading, "model"), OPTIONS[i]);
        if (json_is_true(value) || json_string_length(value) || json_number_value(value) != 0)
            return error_usage(error, "its BPE model has %s, which is not supported", OPTIONS[i]);
    }
    return true;
}

static bool finish_byte_pairs(Loading *loading, Error *error)
{
    Tokenizer *tokenizer = loading->tokenizer;
    const json_t *options = overrides_of(loading);
    bool adds_space = false;
    tokenizer->trims_offsets = json_get_flag(options, "trim_offsets", true);
    if (loading_has_json(loading) && !loading->settings.class) {
        if (!check_byte_level(loading, error) ||
            !normalizer_read(&tokenizer->normalizer, loading_part(loading, "normalizer"), error))
            return false;
        adds_space =
            json_get_flag(loading_part(loading, "pre_tokenizer"), "add_prefix_space", false);
        tokenizer->trims_offsets = processor_trims(loading, true);
    }
    return add_merges(loading, error) &&
           byte_pairs_finish(tokenizer, json_get_flag(options, "add_prefix_space", adds_space),
                             error);
}

/* Older files have add_prefix_space in place of prepend_scheme. */
static void read_metaspace(const json_t *part, UnigramRules *rules)
{
    Slice marker = text_of(json_object_get(part, "replacement"));
    const char *scheme = json_get_string(part, "prepend_scheme");
    rules->marker = marker.size ? unicode_take(marker, &(size_t){0}) : METASPACE;
    rules->splits_at_markers = json_get_flag(part, "split", true);
    rules->prepend = strcmp(scheme, "first") ? PREPEND_ALWAYS : PREPEND_FIRST;
    if (!strcmp(scheme, "never") || !json_get_flag(part, "add_prefix_space", true))
        rules->prepend = PREPEND_NEVER;
}

static bool read_unigram_splitter(const json_t *part, UnigramRules *rules, Error *error)
{
    if (part_is(part, "Sequence")) {
        const json_t *steps = json_object_get(part, "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            if (!read_unigram_splitter(json_array_get(steps, i), rules, error))
                return false;
    } else if (part_is(part, "WhitespaceSplit") && !rules->marker) {
        rules->splits_at_spaces = true;
    } else if (part_is(part, "Metaspace") && !rules->marker) {
        read_metaspace(part, rules);
    } else if (json_is_object(part)) {
        return refuse_pre_tokenizer(part, error);
    }
    return true;
}

static const json_t *find_charsmap(const json_t *normalizer)
{
    const json_t *steps = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (part_is(json_array_get(steps, i), "Precompiled"))
            return json_array_get(steps, i);
    return part_is(normalizer, "Precompiled") ? normalizer : NULL;
}

/* XLM-R's class keeps only the charsmap of the file's normalizer. */
static bool finish_unigram(Loading *loading, Error *error)
{
    const json_t *model = loading_part(loading, "model"),
                 *normalizer = loading_part(loading, "normalizer");
    UnigramRules rules = {.unknown = loading_id(json_object_get(model, "unk_id"))};
    if (loading->settings.class) {
        normalizer = find_charsmap(normalizer);
        rules.splits_at_spaces = true;
        read_metaspace(NULL, &rules);
        if (!json_get_flag(loading->settings.options, "add_prefix_space", true))
            rules.prepend = PREPEND_NEVER;
    } else {
        rules.falls_to_bytes = json_get_flag(model, "byte_fallback", false);
        if (!read_unigram_splitter(loading_part(loading, "pre_tokenizer"), &rules, error))
            return false;
    }
    return normalizer_read(&loading->tokenizer->normalizer, normalizer, error) &&
           unigram_finish(loading->tokenizer, rules, error);
}

bool model_rules_read(Loading *loading, Error *error)
{
    static bool (*const FINISH[])(Loading *, Error *) = {[TOKENIZER_WORDPIECE] = finish_wordpiece,
                                                         [TOKENIZER_BPE] = finish_byte_pairs,
                                                         [TOKENIZER_UNIGRAM] = finish_unigram};
    return FINISH[loading->model](loading, error);
}
