/* Where each key applies, and the warning for a setting that cannot take effect.
 *
 * A key's scope, in keys.def, is clauses between spaces, all of which must hold. A clause is terms
 * between bars, one of which must hold. The terms are:
 *
 *   task=mrc,classify   the facet has one of these words. The facets are listed below
 *   model!=linear,fm    the facet has another word
 *   dist.mode=geo       the same two forms, for a key that takes a word
 *   data.clicks         the key is set; or is true, if it is a flag
 *   !model.init         the opposite */
#pragma once

#include "pipeline/config/config.h"

/* What is known of a run, besides its settings. X(constant, name in a scope, subject in a text) */
// clang-format off
#define FACETS(X) \
    X(FACET_COMMAND, "command", "the command")           /* train, predict, eval, serve */ \
    X(FACET_TASK, "task", "the task")                    /* ALL_TASKS */ \
    X(FACET_MODEL, "model", "the model")                 /* ALL_MODEL_TYPES */ \
    X(FACET_SOURCE, "source", "a source")                /* ALL_SOURCES, s3 or http */ \
    X(FACET_FORMAT, "format", "the format")              /* Format.name */ \
    X(FACET_FEATURE, "feature", "a field")               /* see facts.c */ \
    X(FACET_OPTIMIZER, "optimizer", "an optimiser")      /* sgd, adagrad, ftrl, adam */ \
    X(FACET_DEVICE, "device", "the device")              /* cpu, cuda */ \
    X(FACET_JOB, "job", "the job")                       /* local, distributed */ \
    X(FACET_LAUNCHER, "launcher", "the launcher")        /* none, pipeline, endpoints, mpi */ \
    X(FACET_ROLE, "role", "a process's role")            /* trainer, server */ \
    X(FACET_SHARD, "shard", "the sharding")              /* rows, splits */
#define FACET_CONSTANT(constant, name, subject) constant,
typedef enum Facet { FACETS(FACET_CONSTANT) FACET_COUNT } Facet;
// clang-format on

/* Each facet's words, between commas. A facet without words is unknown, and any term about it
 * holds. Start from a zeroed one. */
typedef struct Facts {
    char words[FACET_COUNT][96];
} Facts;

void facts_add(Facts *facts, Facet facet, const char *word);

/* Whether this run is within the scope of the key. It is if the table has no such key. */
bool scope_holds(const Config *config, const Facts *facts, const char *section, const char *name);

/* Warns of the settings that are out of their scope, in one line for each reason. `serve` shares
 * the training job's file, so a file's setting may be for either command. */
void scope_warn(const Config *config, const Facts *facts);

/* As scope_warn, for the settings that the user has given on the command line. A model's own
 * settings are left alone. */
void scope_warn_overrides(const Config *config, const Facts *facts);

/* The same for a challenger's config, in which its own settings are marked as overriding. */
void scope_warn_challenger(const Config *config, const Facts *facts, const char *name);

/* Notes that an input of this format is being read. If data.format states it, the settings that are
 * for other formats get their warning at once. Any thread may call. */
void scope_warn_format(const Config *config, const char *format, bool only_overrides);

/* For the end of a command. Warns of the settings that applied to none of the formats that it read;
 * until then, the next input may have the format that a setting is for. */
void scope_warn_formats_read(const Config *config, bool only_overrides);

/* As scope_warn_formats_read, for a caller that has noted the formats itself. */
void scope_warn_formats(const Config *config, const Facts *formats, bool only_overrides);

/* Appends the scope in words, such as "the task is ctr; data.clicks is set". Returns false if it
 * names an unknown facet or key. */
bool scope_describe(Bytes *out, const char *scope);
