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
        Slice id = tokenizer_take_line(&list), token = slice_take(&id, '\t');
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
    if (loading_has_json(loading))
        return add_tokens(tokenizer, json_object_get(loading_part(loading, "model"), "vocab"),
                          error);
    if (loading->model == TOKENIZER_WORDPIECE)
        return add_listed_tokens(tokenizer, tokenizer_file_text(loading->files, "vocab.txt"),
                                 error);
    json_t *ids = tokenizer_file_parse(loading->files, "vocab.json", error);
    bool read = ids && add_tokens(tokenizer, ids, error);
    json_decref(ids);
    return read;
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
    const json_t *model = loading_part(loading, "model");
    if (!loading_has_json(loading)) {
        bool has_merges = json_object_get(loading->files, "merges.txt");
        loading->model = has_merges ? TOKENIZER_BPE : TOKENIZER_WORDPIECE;
        if (has_merges || json_object_get(loading->files, "vocab.txt"))
            return true;
        error_set(error, "there is no tokenizer.json, vocab.txt, merges.txt or source.dict");
        return error_hint(error, "A SentencePiece .model file is not read. transformers' "
                                 "save_pretrained writes a tokenizer.json from it.");
    }
    bool is_typed = json_object_get(model, "type");
    if (is_typed ? part_is(model, "BPE") : json_object_get(model, "merges") != NULL)
        loading->model = TOKENIZER_BPE;
    else if (is_typed ? part_is(model, "WordPiece") : json_object_get(model, "unk_token") != NULL)
        loading->model = TOKENIZER_WORDPIECE;
    else if (!is_typed || part_is(model, "Unigram"))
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
        side = json_get_string(loading_part(loading, "truncation"), "direction");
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
    settings->is_generic &= loading_has_json(loading);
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
    TokenizerSettings *settings = &loading->settings;
    Slice pieces;
    if (!tokenizer_settings_read(settings, loading->files, error) ||
        !parse_json(loading, &pieces, error) || !find_model(loading, error) ||
        !match_class(loading, error))
        return false;
    if (!read_vocabulary(loading, pieces, error))
        return loading_has_json(loading) && error_prefix(error, "tokenizer.json");
    if (!special_tokens_collect(loading, error))
        return false;
    if (!model_rules_read(loading, error))
        return loading_has_json(loading) && error_prefix(error, "tokenizer.json");
    loading->tokenizer->has_first_rules = settings->has_first_rules;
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
