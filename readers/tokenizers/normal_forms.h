/* Unicode's NFD, NFC, NFKD and NFKC, with the tables of Unicode 9, which Hugging Face's tokenizers
 * have. utf8proc normalises whole strings but does not track offsets, so only its functions on
 * single characters are used. */
#pragma once

#include "readers/tokenizers/edits.h"

typedef struct NormalForm {
    bool is_compatible; /* NFKD or NFKC */
    bool composes;      /* NFC or NFKC */
} NormalForm;

/* Returns false if the text stays as it is. */
bool normal_form_apply(NormalForm form, Slice text, Edits *edits);
