/* A model that was loaded for scoring, with all that it owns. */
#pragma once

#include "pipeline/loader/format.h"
#include "trainer/model/model.h"

typedef struct Loading {
    const Strings *overrides; /* section.key=value; may be NULL */
    bool single_thread;       /* on the CPU, for scorers that each bring their own thread */
} Loading;

typedef struct Loaded {
    Config config;
    Devices devices;
    Model *model;
    Decoding decoding; /* for its inputs, whose labels are optional */
    uint64_t version;  /* as published, or else its step */
    uint64_t checksum; /* what the next delta must name as its parent */
} Loaded;

/* From one bundle. */
Loaded *loaded_open(const char *folder, Loading loading, Error *error);
void loaded_close(Loaded *loaded);
