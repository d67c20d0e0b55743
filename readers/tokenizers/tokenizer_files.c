/* Builds a tokenizer from its files. */
#include "pipeline/base/memory.h"
#include "readers/tokenizers/byte_pairs.h"
#include "readers/tokenizers/wordpiece.h"
#include "readers/tokenizers/words.h"

#include <stdlib.h>

const char *const TOKENIZER_FILES[] = {"tokenizer.json",
                                       "tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "vocab.txt",
                                       "vocab.json",
                                       "merges.txt",
                                       "source.dict",
                                       "target.dict",
                                       "bpe.codes",
                                       NULL};

static Slice text_of(const json_t *string)
{
    return (Slice){json_is_string(string) ? json_string_value(string) : "",
                   json_string_length(string)};
}

static Slice file_of(const json_t *files, const char *name)
{
    Slice text = text_of(json_object_get(files, name));
    size_t mark = bom_size(text.text, text.size);
    return (Slice){text.text + mark, text.size - mark};
}

/* A file that is not there is an empty object. */
static json_t *parse_file(const json_t *files, const char *name, Error *error)
{
    Slice text = file_of(files, name);
    return json_object_get(files, name) ? json_parse_object(name, text.text, text.size, error)
                                        : json_object();
}

static bool flag_of(const json_t *object, const char *key, bool usual)
{
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : usual;
}

static Slice take_line(Slice *rest)
{
    Slice line = slice_take(rest, '\n');
    line.size -= line.size && line.text[line.size - 1] == '\r';
    return line;
}

/* A value that is not a whole number gives an id that is out of range. */
static uint64_t id_of(const json_t *value)
{
    return json_is_integer(value) ? (uint64_t)json_integer_value(value) : UINT64_MAX;
}

static bool add_tokens(Tokenizer *tokenizer, json_t *ids, Error *error)
{
    for (void *at = json_object_iter(ids); at; at = json_object_iter_next(ids, at))
        if (!tokenizer_add(tokenizer,
                           (Slice){json_object_iter_key(at), json_object_iter_key_len(at)},
                           id_of(json_object_iter_value(at)), error))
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

static bool add_merge(Tokenizer *tokenizer, Slice both, Error *error)
{
    Slice left = slice_take(&both, ' ');
    return byte_pairs_add_merge(tokenizer, left, both, error);
}

static bool find_specials(Tokenizer *tokenizer, bool is_wordpiece, bool as_literals, Error *error)
{
    static const char *const NAMES[2][5] = {{"<s>", "</s>", "<pad>", "<unk>", "<mask>"},
                                            {"[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]"}};
    uint32_t ids[5];
    for (size_t i = 0; i < 5; i++) {
        const char *name = NAMES[is_wordpiece][i];
        if ((ids[i] = vocabulary_find_string(&tokenizer->ids, name)) == NO_TOKEN && i < 2)
            return error_set(error, "the vocabulary has no %s", name);
        if (ids[i] != NO_TOKEN && as_literals)
            tokenizer_add_literal(tokenizer, (Literal){string_copy(name), ids[i],
                                                       .strips_left = !is_wordpiece && i == 4});
    }
    tokenizer->opening = ids[0];
    tokenizer->closing = ids[1];
    tokenizer->padding = ids[2] == NO_TOKEN ? 0 : ids[2];
    tokenizer->doubles_closing = !is_wordpiece;
    return true;
}

/* tokenizer_config.json overrides the other files, as it does in transformers. */
static WordpieceRules override_rules(WordpieceRules rules, const json_t *settings,
                                     const json_t *normalizer)
{
    rules.lowers = flag_of(settings, "do_lower_case", rules.lowers);
    rules.splits_ideographs = flag_of(settings, "tokenize_chinese_chars", rules.splits_ideographs);
    rules.strips_accents =
        flag_of(settings, "strip_accents", flag_of(normalizer, "strip_accents", rules.lowers));
    return rules;
}

/* With no settings, a vocabulary that has capitals is taken to be cased. */
static bool read_wordpiece_list(Tokenizer *tokenizer, const json_t *files, const json_t *settings,
                                Error *error)
{
    WordpieceRules rules = WORDPIECE_UNCASED;
    if (!add_listed_tokens(tokenizer, file_of(files, "vocab.txt"), error))
        return false;
    rules.lowers = vocabulary_find_string(&tokenizer->ids, "The") == NO_TOKEN;
    return wordpiece_finish(tokenizer, override_rules(rules, settings, NULL), error) &&
           find_specials(tokenizer, true, true, error);
}

static bool read_merge_list(Tokenizer *tokenizer, const json_t *files, const json_t *settings,
                            Error *error)
{
    json_t *ids = parse_file(files, "vocab.json", error);
    bool read = ids && add_tokens(tokenizer, ids, error);
    json_decref(ids);
    for (Slice rest = file_of(files, "merges.txt"); read && rest.size;) {
        Slice line = take_line(&rest);
        read =
            !line.size || !strncmp(line.text, "#version", 8) || add_merge(tokenizer, line, error);
    }
    tokenizer->trims_offsets = flag_of(settings, "trim_offsets", true);
    return read &&
           byte_pairs_finish(tokenizer, flag_of(settings, "add_prefix_space", false), error) &&
           find_specials(tokenizer, false, true, error);
}

static bool check_part(const json_t *whole, const char *part, const char *wanted, Error *error)
{
    const char *type = json_get_string(json_object_get(whole, part), "type");
    return !strcmp(type, wanted) ||
           error_set(error, "its %s is %s, which is not supported", part, *type ? type : "missing");
}

static bool read_wordpiece(Tokenizer *tokenizer, const json_t *whole, const json_t *settings,
                           Error *error)
{
    const json_t *model = json_object_get(whole, "model"),
                 *normalizer = json_object_get(whole, "normalizer");
    WordpieceRules rules = {flag_of(normalizer, "clean_text", true),
                            flag_of(normalizer, "handle_chinese_chars", true),
                            false,
                            flag_of(normalizer, "lowercase", true),
                            json_get_count(model, "max_input_chars_per_word"),
                            json_get_string(model, "unk_token"),
                            json_get_string(model, "continuing_subword_prefix")};
    if (!rules.longest_word)
        rules.longest_word = WORDPIECE_UNCASED.longest_word;
    return check_part(whole, "normalizer", "BertNormalizer", error) &&
           check_part(whole, "pre_tokenizer", "BertPreTokenizer", error) &&
           wordpiece_finish(tokenizer, override_rules(rules, settings, normalizer), error);
}

static bool read_byte_pairs(Tokenizer *tokenizer, const json_t *whole, const json_t *settings,
                            Error *error)
{
    const json_t *merges = json_object_get(json_object_get(whole, "model"), "merges");
    const json_t *splitter = json_object_get(whole, "pre_tokenizer");
    bool read = check_part(whole, "normalizer", "", error) &&
                check_part(whole, "pre_tokenizer", "ByteLevel", error);
    for (size_t i = 0; read && i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        read = json_is_string(merge)
                   ? add_merge(tokenizer, text_of(merge), error)
                   : byte_pairs_add_merge(tokenizer, text_of(json_array_get(merge, 0)),
                                          text_of(json_array_get(merge, 1)), error);
    }
    tokenizer->trims_offsets =
        flag_of(json_object_get(whole, "post_processor"), "trim_offsets", true);
    return read && byte_pairs_finish(tokenizer,
                                     flag_of(settings, "add_prefix_space",
                                             flag_of(splitter, "add_prefix_space", false)),
                                     error);
}

static bool add_literals(Tokenizer *tokenizer, const json_t *added, bool lowers, Error *error)
{
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *one = json_array_get(added, i);
        uint64_t id = id_of(json_object_get(one, "id"));
        if (!tokenizer_add(tokenizer, text_of(json_object_get(one, "content")), id, error))
            return false;
        tokenizer_add_literal(tokenizer, (Literal){string_copy(json_get_string(one, "content")),
                                                   (uint32_t)id, flag_of(one, "lstrip", false),
                                                   flag_of(one, "rstrip", false),
                                                   flag_of(one, "single_word", false),
                                                   lowers && flag_of(one, "normalized", false)});
    }
    return true;
}

/* Older files do not name their model's type. */
static bool read_tokenizer_json(Tokenizer **tokenizer, const json_t *whole, const json_t *settings,
                                Error *error)
{
    const json_t *model = json_object_get(whole, "model");
    const char *type = json_object_get(model, "type")        ? json_get_string(model, "type")
                       : json_object_get(model, "merges")    ? "BPE"
                       : json_object_get(model, "unk_token") ? "WordPiece"
                                                             : "Unigram";
    bool is_wordpiece = !strcmp(type, "WordPiece");
    if (!is_wordpiece && strcmp(type, "BPE") != 0)
        return error_set(error, "its model is %s, which is not supported", type);
    *tokenizer = is_wordpiece ? wordpiece_create() : byte_pairs_create();
    return add_tokens(*tokenizer, json_object_get(model, "vocab"), error) &&
           (is_wordpiece ? read_wordpiece : read_byte_pairs)(*tokenizer, whole, settings, error) &&
           add_literals(*tokenizer, json_object_get(whole, "added_tokens"),
                        flag_of(json_object_get(whole, "normalizer"), "lowercase", false), error) &&
           find_specials(*tokenizer, is_wordpiece, false, error);
}

Tokenizer *tokenizer_open(const json_t *files, bool is_target, Error *error)
{
    if (json_object_get(files, "source.dict"))
        return words_open(file_of(files, is_target && json_object_get(files, "target.dict")
                                             ? "target.dict"
                                             : "source.dict"),
                          file_of(files, "bpe.codes"), error);
    Tokenizer *tokenizer = NULL;
    json_t *settings = parse_file(files, "tokenizer_config.json", error);
    json_t *whole = settings ? parse_file(files, "tokenizer.json", error) : NULL;
    bool opened = whole;
    if (json_object_size(whole))
        opened = read_tokenizer_json(&tokenizer, whole, settings, error) ||
                 error_prefix(error, "tokenizer.json");
    else if (opened && json_object_get(files, "merges.txt"))
        opened = read_merge_list(tokenizer = byte_pairs_create(), files, settings, error);
    else if (opened && json_object_get(files, "vocab.txt"))
        opened = read_wordpiece_list(tokenizer = wordpiece_create(), files, settings, error);
    else if (opened)
        opened =
            error_set(error, "there is no tokenizer.json, vocab.txt, merges.txt or source.dict");
    json_decref(settings);
    json_decref(whole);
    if (opened)
        return tokenizer;
    tokenizer_close(tokenizer);
    return error_hint(error, "WordPiece and byte-level BPE are supported."), NULL;
}
