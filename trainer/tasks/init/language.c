#include "trainer/tasks/init/language.h"

#include "pipeline/base/memory.h"
#include "readers/tokenizers/unicode.h"
#include "trainer/tasks/init/words.h"

static const char ENGLISH_WORDS[] = "the and of to that it with for this you are not have be what "
                                    "at from his her they but where does how who which ";

/* Common words of other languages in the Latin script, which English text seldom has. */
static const char OTHER_WORDS[] =
    "der das und ist nicht ein eine einem ich mit auf sehr zu " /* German */
    "le les et est une des du pas je qui pour dans ce avec "    /* French */
    "el los las que una por es muy del para pero se "           /* Spanish */
    "il che di gli molto sono della uma muito com foi em um "   /* Italian, Portuguese */
    "het een niet ik zijn och att det er og jag ikke "          /* Dutch, Scandinavian */
    "yang dan ini itu tidak saya dengan sangat untuk "          /* Indonesian, Malay */
    "na ya wa kwa ni ang ng mga ko "                            /* Swahili, Tagalog */
    "nie jest bardzo bir ve bu ja ei oli ";                     /* Polish, Turkish, Finnish */

static bool is_han(int32_t code)
{
    return (code >= 0x3400 && code <= 0x9fff) || (code >= 0x20000 && code <= 0x323af);
}

/* Chinese, Japanese, Thai, Lao, Tibetan, Burmese and Khmer. */
static bool needs_no_spaces(int32_t code)
{
    return is_han(code) || (code >= 0x3040 && code <= 0x30ff) ||
           (code >= 0xe00 && code <= 0x109f) || (code >= 0x1780 && code <= 0x17ff);
}

size_t language_count_words(Slice text)
{
    size_t words = 0, numbers = 0, unspaced = 0;
    for (Slice word; (word = unicode_next_word(&text)).size;) {
        size_t letters = 0, others = 0;
        for (size_t at = 0; at < word.size;) {
            int32_t code = unicode_take(word, &at);
            if (needs_no_spaces(code))
                unspaced++;
            else if (unicode_is_letter(code))
                letters++;
            else if (unicode_is_number(code) || code == '/' || code == '_' || code == '=')
                others++;
        }
        words += letters && !others;
        numbers += !letters && others;
    }
    return words + MINIMUM(numbers, words / 2) + unspaced / 2;
}

typedef struct Letters {
    size_t ascii, accented, han, others;
} Letters;

static Letters count_letters(Slice text)
{
    Letters letters = {0};
    for (size_t at = 0; at < text.size;) {
        int32_t code = unicode_take(text, &at);
        if (!unicode_is_letter(code))
            continue;
        if (code < 0x80)
            letters.ascii++;
        else if (code < 0x250 || (code >= 0x1e00 && code <= 0x1eff))
            letters.accented++;
        else if (is_han(code))
            letters.han++;
        else
            letters.others++;
    }
    return letters;
}

static bool has_other_words(Slice text)
{
    size_t all = 0, english = 0, other = 0;
    for (Slice word; (word = unicode_next_word(&text)).size; all++) {
        english += words_include(ENGLISH_WORDS, word);
        other += *word.text >= 'a' && words_include(OTHER_WORDS, word); /* so it is no name */
    }
    return 4 * other > english && 50 * other > all;
}

/* English text has a few words that are not ASCII too, such as names. */
static bool has_many_foreign_words(Slice text)
{
    enum { MOST_LOANWORDS = 5 };
    Slice seen[MOST_LOANWORDS];
    size_t count = 0;
    for (Slice word; (word = unicode_next_word(&text)).size;) {
        Letters letters = count_letters(word);
        bool is_new = letters.accented || letters.han || letters.others;
        for (size_t i = 0; is_new && i < count; i++)
            is_new = seen[i].size != word.size || memcmp(seen[i].text, word.text, word.size) != 0;
        if (is_new && count == MOST_LOANWORDS)
            return true;
        if (is_new)
            seen[count++] = word;
    }
    return false;
}

/* A Chinese character says about as much as three Latin letters. */
TextLanguage language_detect(Slice text)
{
    Letters letters = count_letters(text);
    size_t latin = letters.ascii + letters.accented;
    if (3 * letters.han > latin && letters.han > 10 * letters.others)
        return TEXT_CHINESE;
    size_t scripts = 3 * letters.han + letters.others;
    if (3 * scripts > latin || 10 * letters.accented > latin || has_other_words(text))
        return TEXT_OTHER_LANGUAGE;
    bool has_some = 10 * scripts > latin || 100 * letters.accented > latin;
    return has_some && has_many_foreign_words(text) ? TEXT_OTHER_LANGUAGE : TEXT_ENGLISH;
}
