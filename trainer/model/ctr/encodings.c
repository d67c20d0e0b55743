#include "trainer/model/ctr/encodings.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/ctr/network.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* A number's or a target's member of the metadata's "encodings". */
typedef struct EntryKey {
    char text[17];
} EntryKey;

static EntryKey entry_key(uint64_t seed)
{
    EntryKey key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64, seed);
    return key;
}

static size_t count_quantiles(const FeatureSpec *spec)
{
    return spec->quantiles ? spec->numbers : 0;
}

/* NULL unless the field is a target. */
static TargetScale *scale_of(const Model *model, const Field *field)
{
    return field->is_target ? &ctr_model(model)->towers[field->label].scale : NULL;
}

bool encodings_are_missing(const Model *model)
{
    bool are_missing = false;
    for (size_t i = 0; i < count_quantiles(&model->spec); i++)
        are_missing |= !model->spec.quantiles[i].is_learned;
    for (size_t i = 0; i < model->schema.count; i++) {
        const TargetScale *scale = scale_of(model, &model->schema.fields[i]);
        are_missing |= scale && !scale->is_learned;
    }
    return are_missing;
}

/* Copies the values of one column that are not missing, and returns how many they are. */
static size_t copy_present(const float *column, size_t rows, size_t stride, float *sample)
{
    size_t count = 0;
    for (size_t row = 0; row < rows; row++)
        if (!isnan(column[row * stride]))
            sample[count++] = column[row * stride];
    return count;
}

static TargetScale learn_scale(const Field *field, const float *sample, size_t count)
{
    double mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        double shift = sample[i] - mean;
        mean += shift / (double)(i + 1);
        squares += shift * (sample[i] - mean);
    }
    double deviation = count ? sqrt(squares / (double)count) : 0;
    if (deviation < FLT_MIN) {
        deviation = fmax(fabs(mean), 1);
        log_warning("the target %s does not vary in the first examples, so its scale is taken to "
                    "be %g",
                    field->name, deviation);
    }
    return (TargetScale){(float)mean, (float)deviation, true};
}

void encodings_learn(void *context, const Examples *examples)
{
    const Model *model = context;
    const FeatureSpec *spec = &model->spec;
    float *sample = memory_allocate(examples->count, sizeof *sample);
    for (size_t i = 0; i < count_quantiles(spec); i++) {
        if (spec->quantiles[i].is_learned)
            continue;
        size_t count = copy_present(examples->numbers + i, examples->count, spec->numbers, sample);
        quantiles_learn(&spec->quantiles[i], sample, count, model->config->model.quantiles);
        if (!count)
            log_once("warning: %s is missing from all the first examples, so it has no quantiles",
                     spec->features[spec->categories + i].name);
    }
    for (size_t i = 0; i < model->schema.count; i++) {
        const Field *field = &model->schema.fields[i];
        TargetScale *scale = scale_of(model, field);
        if (!scale || scale->is_learned)
            continue;
        size_t count = copy_present(examples->labels + field->label, examples->count,
                                    examples->label_width, sample);
        *scale = learn_scale(field, sample, count);
    }
    free(sample);
    log_info("the encoding of numbers is learned from the first %zu examples", examples->count);
}

static void add_entry(json_t *entries, uint64_t seed, const char *name, json_t *members)
{
    json_t *entry = json_pack("{so}", "name", json_text(name));
    json_object_update_new(entry, members);
    json_object_set_new(entries, entry_key(seed).text, entry);
}

void encodings_describe(const Model *model, json_t *metadata)
{
    const FeatureSpec *spec = &model->spec;
    json_t *entries = json_object();
    for (size_t i = 0; i < count_quantiles(spec); i++) {
        const Feature *number = &spec->features[spec->categories + i];
        if (spec->quantiles[i].is_learned)
            add_entry(entries, number->seed, number->name, quantiles_save(&spec->quantiles[i]));
    }
    for (size_t i = 0; i < model->schema.count; i++) {
        const Field *field = &model->schema.fields[i];
        const TargetScale *scale = scale_of(model, field);
        if (scale && scale->is_learned)
            add_entry(entries, field->seed, field->name,
                      json_pack("{sf sf}", "mean", scale->mean, "deviation", scale->deviation));
    }
    if (json_object_size(entries))
        json_object_set(metadata, "encodings", entries);
    json_decref(entries);
}

static bool load_scale(TargetScale *scale, const json_t *saved)
{
    *scale = (TargetScale){(float)json_number_value(json_object_get(saved, "mean")),
                           (float)json_number_value(json_object_get(saved, "deviation")), true};
    return isfinite(scale->mean) && isfinite(scale->deviation) && scale->deviation > 0;
}

bool encodings_recall(Model *model, const json_t *metadata, Error *error)
{
    const FeatureSpec *spec = &model->spec;
    const json_t *entries = json_object_get(metadata, "encodings");
    for (size_t i = 0; i < count_quantiles(spec); i++) {
        const Feature *number = &spec->features[spec->categories + i];
        const json_t *saved = json_object_get(entries, entry_key(number->seed).text);
        if (saved && !spec->quantiles[i].is_learned && !quantiles_load(&spec->quantiles[i], saved))
            return error_set(error, "model.json: the quantiles of %s are damaged", number->name);
    }
    for (size_t i = 0; i < model->schema.count; i++) {
        const Field *field = &model->schema.fields[i];
        TargetScale *scale = scale_of(model, field);
        const json_t *saved = scale ? json_object_get(entries, entry_key(field->seed).text) : NULL;
        if (saved && !scale->is_learned && !load_scale(scale, saved))
            return error_set(error, "model.json: the scale of %s is damaged", field->name);
    }
    return true;
}
