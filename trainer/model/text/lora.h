/* LoRA (Hu et al., 2021). A linear layer with an adapter gives x W' + b + alpha / rank * dropout(x)
 * A' B'. Only A, B and the head are trained. A model has adapters only while it is trained: they
 * are merged into W when its files are read for scoring. */
#pragma once

#include "trainer/model/text/text.h"

/* For a model that has all its other parameters: adds the adapters of model.lora_rank, and freezes
 * the rest. Does nothing without that key. */
bool lora_add_adapters(Model *model, Error *error);

/* The factor of an adapter's output. */
float lora_scale(const Config *config);

/* Adds the adapters' settings to a model.json, with what PEFT needs to know of them. */
void lora_describe(const Model *model, json_t *metadata);
