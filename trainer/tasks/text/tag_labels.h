/* The tags of a new model of the task tag, and the tokenizer's setting that goes with them. */
#pragma once

#include "trainer/tasks/text/model_init.h"

/* A ModelInit.scan_record, and a ModelInit.adjust. */
bool tag_scan_record(DataScan *scan, Vocabulary *labels, const Encoding *encoding, Error *error);
bool tag_adjust_draft(ModelDraft *draft, Error *error);
