/* The records of the task mrc: a question in segment 0, and its context in segment 1.
 *
 * In a record, TextExample.label and label_end are the answer's first and last token within the
 * context, or -1 if there is no answer. In a window they are positions in the window, or 0 if the
 * answer lies elsewhere. The note of a scored record holds its id, its context and its answers. */
#pragma once

#include "readers/formats/flatten.h"
#include "readers/text/codec.h"

/* TextColumns.marks. A token of the context is OWN in the one window where it is furthest from the
 * edges. */
typedef enum TokenMark { MARK_OTHER, MARK_CONTEXT, MARK_OWN } TokenMark;

extern const TextRecords MRC_RECORDS;

/* SQuAD's layout, in which each paragraph has a context and several questions. */
extern const NestedRecords SQUAD_PARAGRAPHS;

bool mrc_build_schema(Schema *schema, const Config *config, Error *error);
