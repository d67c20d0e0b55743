/* The options of a data loader, for each way in which the trainer and the commands read inputs. */
#pragma once

#include "pipeline/loader/data_loader.h"
#include "trainer/model/features.h"

/* Examples in a batch that is only scored. */
enum { SCORING_BATCH = 512 };

/* One pass over these inputs, in order. A codec's records are not cut into windows. */
LoaderOptions loading_once(const Decoding *decoding, const Strings *names);

/* All the epochs of data.train, in the batches that [train] asks for. */
LoaderOptions loading_for_training(const Decoding *decoding);

/* Preparers that make the data loader's threads fill each batch's Features, from the whole batch
 * or from only the collator's slice of it. The collator must outlive the data loader. */
Preparer loading_collate(const Collator *collator);
Preparer loading_collate_slice(const Collator *collator);
