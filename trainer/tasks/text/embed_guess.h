/* The part of `init` for the task embed. */
#pragma once

#include "trainer/tasks/training_task.h"

bool embed_recognises(const InitRequest *request);
bool embed_guess(const InitRequest *request, ConfigGuess *guess, Error *error);
