/* Checks that a translator can join an ensemble. The members read the same token ids and positions,
 * and their logits are averaged. Their layers may differ in number and size. */
#pragma once

#include "trainer/model/model.h"

enum { MOST_MEMBERS = 16 };

/* For the member's config and files, before its model is built. */
bool ensemble_check_files(const Model *first, const Config *config, const json_t *files,
                          Error *error);

bool ensemble_check_shape(const Model *first, const Model *member, Error *error);
