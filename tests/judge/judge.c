/* Puts the scorers to texts that no model wrote.
 *
 *   judge en|zh|13a|none|bleu-zh|char|auto
 *
 * Each line of stdin is a JSON array: a text, and then those that were expected. It prints the sums
 * of exact match and F1, or else BLEU. */
#include "pipeline/base/json.h"
#include "trainer/tasks/text/scores.h"

#include <stdio.h>

int main(int count, char **words)
{
    if (count != 2)
        return 2;
    Overlap sum = {0};
    Bleu bleu = {0};
    bool is_bleu = !string_equals(words[1], "en") && !string_equals(words[1], "zh");
    const char *name = string_equals(words[1], "bleu-zh") ? "zh" : words[1];
    for (BleuTokenizer tokenizer = 0; tokenizer <= BLEU_TOKENIZER_CHAR; tokenizer++)
        if (string_equals(name, CHOICE_NAME(BLEU_TOKENIZER_CHOICES, tokenizer)))
            bleu.stated = tokenizer;
    for (json_t *texts; (texts = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));
         json_decref(texts)) {
        Bytes expected = {0};
        for (size_t i = 1; i < json_array_size(texts); i++)
            bytes_append(&expected, json_string_value(json_array_get(texts, i)),
                         json_string_length(json_array_get(texts, i)) + 1);
        Slice given = {json_string_value(json_array_get(texts, 0)),
                       json_string_length(json_array_get(texts, 0))};
        Overlap one = overlap_measure(given, (Slice){expected.data, expected.size},
                                      string_equals(words[1], "zh"));
        sum = (Overlap){sum.exact + one.exact, sum.f1 + one.f1};
        if (is_bleu)
            bleu_add(&bleu, given, (Slice){expected.data, expected.size - 1});
        bytes_free(&expected);
    }
    return (is_bleu ? printf("%.12f\n", bleu_score(&bleu))
                    : printf("%.12f %.12f\n", sum.exact, sum.f1)) < 0;
}
