/* The memory that a model's dense part needs. Linux overcommits memory and kills a process that
 * then touches too much, so a model is measured before any of it is allocated. */
#pragma once

#include "trainer/model/model.h"

/* Fails unless the parameters and buffers that the task has declared fit, with what training adds
 * to them. The error gives the sizes. */
bool footprint_check(const Model *model, Error *error);

/* What an allocated model and its gradients leave of the device's memory, in bytes. */
double footprint_memory_left(const Model *model);
