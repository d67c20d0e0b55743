#include "trainer/model/io/tensor_manifest.h"

#include <stdio.h>

const char *const RULE_NAMES[] = {"sgd", "adagrad", "ftrl", "adam"};
static const char *const KIND_NAMES[SPARSE_KINDS] = {"wide", "embedding"};

typedef struct TableName {
    char text[32];
} TableName;

static TableName name_table(const Model *model, Group group)
{
    RowLayout layout = model->spec.row_layouts[group];
    TableName name;
    const char *prefix = "";
    if (group == GROUP_WIDE)
        prefix = "wide_";
    else if (!layout.has_wide)
        prefix = "deep_";
    if (group < GROUP_SIZED)
        snprintf(name.text, sizeof name.text, "%stable", prefix);
    else
        snprintf(name.text, sizeof name.text, "%stable_%u", prefix, (uint16_t)layout.dim);
    return name;
}

/* The name of optimiser state ends with the optimiser's name, so that another optimiser does not
 * load it. */
static ManifestEntry named(ManifestEntry entry, const char *owner, const char *name,
                           const char *rule)
{
    snprintf(entry.name, sizeof entry.name, "%.96s%s%.12s%s%.12s", owner, *name ? "." : "", name,
             rule ? "." : "", rule ? rule : "");
    entry.is_state |= rule != NULL;
    return entry;
}

size_t manifest_dense(const Model *model, ManifestEntry *entries)
{
    ManifestEntry *next = entries;
    UpdateRule rule = model->options.rules[KIND_DENSE];
    for (const ModelBuffer *at = model->buffers; at < model->buffers + model->buffer_count; at++)
        *next++ = named((ManifestEntry){.element = at->is_double ? ELEMENT_F64 : ELEMENT_F32,
                                        .rows = at->rows,
                                        .columns = at->columns,
                                        .is_state = at->all_rows > 0,
                                        .layer = at->all_rows ? OF_TABLE : 0,
                                        .memory = at->memory,
                                        .on_device = true,
                                        .first_row = at->first_row,
                                        .all_rows = at->all_rows},
                        at->name, "", NULL);
    for (const Parameter *at = model->parameters; at < model->parameters + model->parameter_count;
         at++) {
        if (at->is_constant)
            continue;
        ManifestEntry value = {.rows = at->is_bias ? at->columns : at->rows,
                               .columns = at->is_bias ? FLAT : at->columns,
                               .layer = at->layer,
                               .memory = at->value,
                               .is_adapter = at->is_adapter,
                               .on_device = true};
        ManifestEntry state = {.rows = rule_states(rule),
                               .columns = at->rows * at->columns,
                               .layer = at->layer,
                               .memory = at->state,
                               .on_device = true};
        *next++ = named(value, at->name, "", NULL);
        if (state.rows && parameter_is_learned(at))
            *next++ = named(state, at->name, "", RULE_NAMES[rule]);
    }
    for (Group group = 0; group < GROUPS; group++) {
        const Table *table = model->embeddings[group].table;
        if (table && table->candidates)
            *next++ = named((ManifestEntry){.element = ELEMENT_I32,
                                            .rows = table->candidate_count,
                                            .columns = FLAT,
                                            .is_state = true,
                                            .layer = OF_TABLE,
                                            .memory = table->candidates},
                            name_table(model, group).text, "candidates", NULL);
    }
    return (size_t)(next - entries);
}

size_t manifest_of_rows(const Model *model, Group group, ManifestEntry *entries)
{
    const Embeddings *embeddings = &model->embeddings[group];
    TableName name = name_table(model, group);
    const char *owner = name.text;
    ManifestEntry *next = entries;
    if (!embeddings->table)
        return 0;
    *next++ = named((ManifestEntry){.element = ELEMENT_I64, .columns = FLAT}, owner, "keys", NULL);
    if (embeddings->table->policy.history)
        *next++ = named((ManifestEntry){.element = ELEMENT_I32,
                                        .columns = 2,
                                        .is_state = true,
                                        .row_offset = sizeof(uint64_t)},
                        owner, "history", NULL);
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        UpdateRule rule = model->options.rules[kind];
        size_t width = embeddings->segments[kind].width;
        size_t at = embeddings_row_offset(embeddings, kind);
        if (width)
            *next++ = named((ManifestEntry){.columns = width,
                                            .row_offset = at,
                                            .is_row_weights = true,
                                            .kind = kind,
                                            .precision = embeddings->precision},
                            owner, KIND_NAMES[kind], NULL);
        if (width && rule_states(rule))
            *next++ = named((ManifestEntry){.columns = width * rule_states(rule),
                                            .row_offset = at + width * sizeof(float)},
                            owner, KIND_NAMES[kind], RULE_NAMES[rule]);
    }
    size_t extra = model->options.extra_floats;
    if (extra)
        *next++ = named(
            (ManifestEntry){.columns = extra,
                            .is_state = true,
                            .row_offset = embeddings->table->row_bytes - extra * sizeof(float)},
            owner, "downpour", NULL);
    return (size_t)(next - entries);
}

bool manifest_names_row_weights(const TensorFile *file, const char *name, Kind *kind)
{
    const char *dot = strrchr(name, '.');
    if (!dot)
        return false;
    char keys[sizeof((ManifestEntry){0}.name)];
    snprintf(keys, sizeof keys, "%.*s.keys", (int)(dot - name), name);
    for (Kind candidate = 0; candidate < SPARSE_KINDS; candidate++) {
        if (!strcmp(dot + 1, KIND_NAMES[candidate]) && tensors_has(file, keys)) {
            *kind = candidate;
            return true;
        }
    }
    return false;
}

ManifestEntry manifest_removed(const Model *model, Group group)
{
    return named((ManifestEntry){.element = ELEMENT_I64, .columns = FLAT},
                 name_table(model, group).text, "removed", NULL);
}
