/* Checks of a model that another program wrote, which need only its small files. */
#pragma once

#include "pipeline/base/json.h"

/* Refuses, by name, each setting of config.json with which transformers would compute something
 * else than this program does. */
bool foreign_check_settings(const json_t *settings, Error *error);

/* The error for a model that has no head for any task. It advises finetuning only if that can work,
 * and otherwise says why it cannot. Returns false. */
bool foreign_refuse_headless(const json_t *files, const json_t *settings, Error *error);
