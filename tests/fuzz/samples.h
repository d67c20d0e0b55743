/* For the targets that damage one file of a sound folder. seeds.py writes the folders, under
 * samples/ in the current one.
 *
 * An input's first line is SAMPLE/FILE, and the rest takes that file's place. Of a safetensors file
 * it is only the header; or, after SAMPLE/FILE/TENSOR, the start of that tensor. JSON is mostly
 * mutated a value at a time, since these targets are too slow to spend runs on its syntax. */
#pragma once

#include "pipeline/base/files.h"
#include "pipeline/base/json.h"
#include "readers/formats/scan.h"
#include "tests/fuzz/fuzz.h"
#include "trainer/model/inference/scorer.h"

enum { MOST_SAMPLES = 64 };

typedef struct Damage {
    char sample[64], file[64];
    size_t number; /* of the sample */
    json_t *files; /* from each name to its content; the caller releases it */
} Damage;

/* False if the input names no such file. */
bool damage_take(Damage *damage, const uint8_t *data, size_t size);

/* Appends one of the files. */
void damage_read(const Damage *damage, const char *name, Bytes *content);

/* Makes the folder anew, with true checksums unless they are what is damaged. */
void damage_write(const Damage *damage, const char *folder);

/* A scorer of the sample's sound model. As in a server, it outlives its requests. */
Scorer *damage_scorer(const Damage *damage);

/* Returns whether it `succeeded`, and aborts if it failed without saying why. Clears the error. */
bool explained(bool succeeded, Error *error);
