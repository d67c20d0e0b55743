/* Tells prose from other text, and the language of a sample of prose. */
#pragma once

#include "readers/formats/scan.h"

enum { FEWEST_PROSE_WORDS = 3 };

/* Counts the words that are made of letters, and so not ids or paths, and a few numbers among them.
 * In a script that has no spaces, two characters count as a word. */
size_t language_count_words(Slice text);

typedef enum TextLanguage { TEXT_ENGLISH, TEXT_CHINESE, TEXT_OTHER_LANGUAGE } TextLanguage;

/* Text in the Latin script is taken for English unless it shows another language. */
TextLanguage language_detect(Slice text);
