/* Builds a tokenizer from its files: the vocabulary, the rules of its model, the added tokens and
 * the template, in that order. */
#include "pipeline/base/memory.h"
#include "readers/tokenizers/byte_pairs.h"
#include "readers/tokenizers/loading.h"
#include "readers/tokenizers/scored_pieces.h"
#include "readers/tokenizers/unigram.h"
#include "readers/tokenizers/wordpiece.h"
#include "readers/tokenizers/words.h"

#include <stdlib.h>

const char *const TOKENIZER_FILES[] = {"tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "vocab.txt",
                                       "vocab.json",
                                       "merges.txt",
                                       "source.dict",
                                       "target.dict",
                                       "bpe.codes",
                                       NULL};

enum { METASPACE = 0x2581 };

static Slice text_of(const json_t *string)
{
    return (Slice){json_is_string(string) ? json_string_value(string) : "",
                   json_string_length(string)};
}

static Slice take_line(Slice *rest)
{
    Slice line = slice_take(rest, '\n');
    line.size -= line.size && line.text[line.size - 1] == '\r';
    return line;
}

static const json_t *part_of(const Loading *loading, const char *name)
{
    return json_object_get(loading->whole, name);
}

static bool has_json(const Loading *loading)
{
    return json_object_size(loading->whole);
}

static bool is_of_type(const json_t *part, const char *type)
{
    return !strcmp(json_get_string(part, "type"), type);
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

static bool add_tokens(Tokenizer *tokenizer, json_t *ids, Error *error)
{
    for (void *at = json_object_iter(ids); at; at = json_object_iter_next(ids, at))
        if (!tokenizer_add(tokenizer,
                           (Slice){json_object_iter_key(at), json_object_iter_key_len(at)},
                           loading_id(json_object_iter_value(at)), error))
            return false;
    return true;
}

/* Each line is a token, and its id is the line's index. In ERNIE's files, a line is a token, a tab
 * and its id. */
static bool add_listed_tokens(Tokenizer *tokenizer, Slice list, Error *error)
{
    for (uint64_t number = 0; list.size; number++) {
        Slice id = take_line(&list), token = slice_take(&id, '\t');
        bool has_id = id.size && is_digit(*id.text);
        if (!tokenizer_add(tokenizer, token, has_id ? strtoull(id.text, NULL, 10) : number, error))
            return false;
    }
    return true;
}

static bool read_vocabulary(Loading *loading, Slice scored_pieces, Error *error)
{
    static Tokenizer *(*const CREATE[])(void) = {[TOKENIZER_WORDPIECE] = wordpiece_create,
                                                 [TOKENIZER_BPE] = byte_pairs_create,
                                                 [TOKENIZER_UNIGRAM] = unigram_create};
    Tokenizer *tokenizer = loading->tokenizer = CREATE[loading->model]();
    if (loading->model == TOKENIZER_UNIGRAM)
        return scored_pieces_read(scored_pieces, !loading->settings.class, tokenizer, error);
    if (has_json(loading))
        return add_tokens(tokenizer, json_object_get(part_of(loading, "model"), "vocab"), error);
    if (loading->model == TOKENIZER_WORDPIECE)
        return add_listed_tokens(tokenizer, tokenizer_file_text(loading->files, "vocab.txt"),
                                 error);
    json_t *ids = tokenizer_file_parse(loading->files, "vocab.json", error);
    bool read = ids && add_tokens(tokenizer, ids, error);
    json_decref(ids);
    return read;
}

/* Only the post-processors for RoBERTa and for bytes take the spaces out of a token's offsets. */
static bool processor_trims(const Loading *loading, bool without_processor)
{
    const json_t *processor = part_of(loading, "post_processor");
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
    const json_t *normalizer = part_of(loading, "normalizer"), *options = overrides_of(loading);
    WordpieceRules rules = wordpiece_rules_read(normalizer);
    if (!is_of_type(normalizer, "BertNormalizer"))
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
    const json_t *model = part_of(loading, "model"), *normalizer = part_of(loading, "normalizer");
    bool follows_json = has_json(loading) && !loading->settings.class;
    WordpieceRules rules = {0};
    if (follows_json && !is_of_type(part_of(loading, "pre_tokenizer"), "BertPreTokenizer"))
        return refuse_pre_tokenizer(part_of(loading, "pre_tokenizer"), error);
    if (follows_json && !is_of_type(normalizer, "BertNormalizer")) {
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
    const json_t *merges = json_object_get(part_of(loading, "model"), "merges");
    for (size_t i = 0; added && i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        if (json_is_string(merge))
            added = add_merge(loading->tokenizer, text_of(merge), error);
        else
            added = byte_pairs_add_merge(loading->tokenizer, text_of(json_array_get(merge, 0)),
                                         text_of(json_array_get(merge, 1)), error);
    }
    Slice rest = tokenizer_file_text(loading->files, "merges.txt");
    while (added && rest.size && !has_json(loading)) {
        Slice line = take_line(&rest);
        if (line.size && strncmp(line.text, "#version", 8) != 0)
            added = add_merge(loading->tokenizer, line, error);
    }
    return added;
}

static bool check_byte_level(const Loading *loading, Error *error)
{
    static const char *const OPTIONS[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", "ignore_merges"};
    const json_t *splitter = part_of(loading, "pre_tokenizer");
    if (!is_of_type(splitter, "ByteLevel"))
        return refuse_pre_tokenizer(splitter, error);
    if (loading->settings.has_first_rules)
        return true;
    if (!json_get_flag(splitter, "use_regex", true))
        return error_usage(error, "its pre_tokenizer has use_regex off, which is not supported");
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++) {
        const json_t *value = json_object_get(part_of(loading, "model"), OPTIONS[i]);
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
    if (has_json(loading) && !loading->settings.class) {
        if (!check_byte_level(loading, error) ||
            !normalizer_read(&tokenizer->normalizer, part_of(loading, "normalizer"), error))
            return false;
        adds_space = json_get_flag(part_of(loading, "pre_tokenizer"), "add_prefix_space", false);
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
    if (is_of_type(part, "Sequence")) {
        const json_t *steps = json_object_get(part, "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            if (!read_unigram_splitter(json_array_get(steps, i), rules, error))
                return false;
    } else if (is_of_type(part, "WhitespaceSplit") && !rules->marker) {
        rules->splits_at_spaces = true;
    } else if (is_of_type(part, "Metaspace") && !rules->marker) {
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
        if (is_of_type(json_array_get(steps, i), "Precompiled"))
            return json_array_get(steps, i);
    return is_of_type(normalizer, "Precompiled") ? normalizer : NULL;
}

/* XLM-R's class keeps only the charsmap of the file's normalizer. */
static bool finish_unigram(Loading *loading, Error *error)
{
    const json_t *model = part_of(loading, "model"), *normalizer = part_of(loading, "normalizer");
    UnigramRules rules = {.unknown = loading_id(json_object_get(model, "unk_id"))};
    if (loading->settings.class) {
        normalizer = find_charsmap(normalizer);
        rules.splits_at_spaces = true;
        read_metaspace(NULL, &rules);
        if (!json_get_flag(loading->settings.options, "add_prefix_space", true))
            rules.prepend = PREPEND_NEVER;
    } else {
        rules.falls_to_bytes = json_get_flag(model, "byte_fallback", false);
        if (!read_unigram_splitter(part_of(loading, "pre_tokenizer"), &rules, error))
            return false;
    }
    return normalizer_read(&loading->tokenizer->normalizer, normalizer, error) &&
           unigram_finish(loading->tokenizer, rules, error);
}

/* Parses tokenizer.json, but for a Unigram model's list of pieces. The list's line breaks stay, so
 * that an error names the right line. */
static bool parse_json(Loading *loading, Slice *pieces, Error *error)
{
    Slice file = tokenizer_file_text(loading->files, "tokenizer.json");
    *pieces = scored_pieces_find(file);
    if (!pieces->size)
        return (loading->whole = tokenizer_file_parse(loading->files, "tokenizer.json", error));
    Bytes rest = {0};
    bytes_append(&rest, file.text, (size_t)(pieces->text - file.text));
    bytes_append(&rest, "[]", 2);
    size_t lines = 0;
    for (size_t i = 0; i < pieces->size; i++)
        lines += pieces->text[i] == '\n';
    memset(bytes_reserve(&rest, lines), '\n', lines);
    rest.size += lines;
    bytes_append(&rest, slice_end(*pieces), (size_t)(slice_end(file) - slice_end(*pieces)));
    loading->whole = json_parse_object("tokenizer.json", rest.data, rest.size, error);
    bytes_free(&rest);
    return loading->whole;
}

/* Older files do not name their model's type. */
static bool find_model(Loading *loading, Error *error)
{
    const json_t *model = part_of(loading, "model");
    if (!has_json(loading)) {
        bool has_merges = json_object_get(loading->files, "merges.txt");
        loading->model = has_merges ? TOKENIZER_BPE : TOKENIZER_WORDPIECE;
        if (has_merges || json_object_get(loading->files, "vocab.txt"))
            return true;
        error_set(error, "there is no tokenizer.json, vocab.txt, merges.txt or source.dict");
        return error_hint(error, "A SentencePiece .model file is not read. transformers' "
                                 "save_pretrained writes a tokenizer.json from it.");
    }
    bool is_typed = json_object_get(model, "type");
    if (is_typed ? is_of_type(model, "BPE") : json_object_get(model, "merges") != NULL)
        loading->model = TOKENIZER_BPE;
    else if (is_typed ? is_of_type(model, "WordPiece")
                      : json_object_get(model, "unk_token") != NULL)
        loading->model = TOKENIZER_WORDPIECE;
    else if (!is_typed || is_of_type(model, "Unigram"))
        loading->model = TOKENIZER_UNIGRAM;
    else {
        error_usage(error, "tokenizer.json: its model is %.40s, which is not supported",
                    json_get_string(model, "type"));
        return error_hint(error, "WordPiece, byte-level BPE and Unigram are supported.");
    }
    return true;
}

static bool read_truncation_side(const Loading *loading, Error *error)
{
    const char *side = json_get_string(loading->settings.options, "truncation_side");
    if (!*side && !loading->settings.has_first_rules)
        side = json_get_string(part_of(loading, "truncation"), "direction");
    loading->tokenizer->truncates_left = !strcasecmp(side, "left");
    if (*side && !loading->tokenizer->truncates_left && strcasecmp(side, "right") != 0)
        return error_usage(error, "the tokenizer's truncation_side is %.40s, and not left or right",
                           side);
    return true;
}

/* A class that is only implied need not fit, since model.tokenizer may give a model another kind of
 * tokenizer than its family has. */
static bool match_class(Loading *loading, Error *error)
{
    static const char *const MODELS[] = {"WordPiece", "BPE", "Unigram"};
    TokenizerSettings *settings = &loading->settings;
    settings->is_generic &= has_json(loading);
    if (!settings->class || settings->class->model == loading->model)
        return true;
    if (settings->states_class)
        return error_usage(error, "the tokenizer_class %s is for %s, and the tokenizer is %s",
                           settings->class_name, MODELS[settings->class->model],
                           MODELS[loading->model]);
    settings->class = NULL;
    return true;
}

bool loading_run(Loading *loading, Error *error)
{
    static bool (*const FINISH[])(Loading *, Error *) = {[TOKENIZER_WORDPIECE] = finish_wordpiece,
                                                         [TOKENIZER_BPE] = finish_byte_pairs,
                                                         [TOKENIZER_UNIGRAM] = finish_unigram};
    TokenizerSettings *settings = &loading->settings;
    Slice pieces;
    if (!tokenizer_settings_read(settings, loading->files, error) ||
        !parse_json(loading, &pieces, error) || !find_model(loading, error) ||
        !match_class(loading, error))
        return false;
    if (!read_vocabulary(loading, pieces, error))
        return has_json(loading) && error_prefix(error, "tokenizer.json");
    if (!special_tokens_collect(loading, error))
        return false;
    if (!FINISH[loading->model](loading, error))
        return has_json(loading) && error_prefix(error, "tokenizer.json");
    loading->tokenizer->longest = tokenizer_stated_length(settings->options);
    return special_tokens_add(loading, error) && template_read(loading, error) &&
           read_truncation_side(loading, error);
}

void loading_free(Loading *loading)
{
    tokenizer_settings_free(&loading->settings);
    json_decref(loading->whole);
    json_decref(loading->added);
    tokenizer_close(loading->tokenizer);
}

Tokenizer *tokenizer_open(const json_t *files, bool is_target, Error *error)
{
    if (json_object_get(files, "source.dict")) {
        bool has_own = is_target && json_object_get(files, "target.dict");
        return words_open(tokenizer_file_text(files, has_own ? "target.dict" : "source.dict"),
                          tokenizer_file_text(files, "bpe.codes"), error);
    }
    Loading loading = {.files = files};
    Tokenizer *tokenizer = NULL;
    if (loading_run(&loading, error)) {
        tokenizer = loading.tokenizer;
        loading.tokenizer = NULL;
    }
    loading_free(&loading);
    return tokenizer;
}
