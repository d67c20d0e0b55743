/* Resolves [features] and [lookups] against the fields, and derives the schema that inputs are
 * decoded with. That schema lacks the fields that are computed or looked up, but its examples have
 * room for their numbers. A field that serves as a key and is not a category of the model is
 * decoded as a category after the model's own, which is dropped once the features are computed. */
#pragma once

#include "pipeline/features/lookup_table.h"
#include "pipeline/features/state.h"

enum { MOST_LOOKUPS = 16 };

typedef struct PlannedFeature {
    const Field *field;
    DerivedKind kind;
    StateRule rule;
    uint64_t seed; /* of its state's keys. It depends on the definition alone */
    uint16_t keys[MOST_KEY_FIELDS], key_count; /* as in Examples.fields */
    uint16_t item;
} PlannedFeature;

typedef struct PlannedLookup {
    const Field *key;
    const char *input;    /* the config's name for the table */
    uint16_t category;    /* of the key, as in Examples.fields */
    const Field **fields; /* for each of its table's columns, the field that it fills, or NULL */
} PlannedLookup;

typedef struct FeaturePlan {
    const Schema *schema; /* the model's */
    Schema input;         /* it borrows all but its arrays from that one */
    uint16_t *categories; /* by Field.index: its value in Examples.fields, or NO_CATEGORY */
    uint32_t category_count;

    PlannedFeature *features;
    size_t feature_count;
    bool has_state, has_times; /* some feature is a count, rate or history; an hour or weekday */
    bool has_late_labels;      /* a label may be LABEL_LATE */
    PlannedLookup lookups[MOST_LOOKUPS];
    size_t lookup_count;

    double smoothing;
    StateLimits limits;
} FeaturePlan;

enum { NO_CATEGORY = UINT16_MAX };

/* Whether the config has [features] or [lookups]. */
bool plan_is_needed(const Config *config, const Schema *schema);

/* The config and the schema outlive the plan. Free it even after a failure. */
bool plan_build(FeaturePlan *plan, const Config *config, const Schema *schema, Error *error);
void plan_free(FeaturePlan *plan);

/* Whether a side table may supply this field. */
bool plan_may_look_up(const FeaturePlan *plan, const PlannedLookup *lookup, const Field *field);

/* Derives `input` and binds the lookups, given each lookup's table. */
void plan_derive_input(FeaturePlan *plan, LookupTable *const *tables);
