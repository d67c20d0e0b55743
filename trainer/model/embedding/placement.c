#include "trainer/model/embedding/placement.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"

#include <stdlib.h>

enum { SMALLEST_MIRROR = 1 << 12, TRANSFER_FLOATS = 1 << 20 };

/* The share of the device's free memory that the mirror leaves to the activations. */
enum { SPARED_ONE_IN = 4 };

void embeddings_free(Embeddings *embeddings)
{
    if (embeddings->mirror)
        embeddings->device->release(embeddings->device, embeddings->mirror);
    table_destroy(embeddings->table);
    free(embeddings->floats);
}

static Rows rows_of(const Embeddings *embeddings, size_t offset, size_t width,
                    const uint32_t *numbers, size_t count)
{
    const Table *table = embeddings->table;
    if (embeddings->placement == PLACEMENT_MIRRORED)
        return (Rows){embeddings->mirror, table->floats, offset, width, count, numbers, width};
    return (Rows){table_floats(table, 0),
                  table->row_bytes / sizeof(float),
                  offset,
                  width,
                  count,
                  numbers,
                  width};
}

static size_t rows_per_transfer(const Table *table)
{
    return MAXIMUM(TRANSFER_FLOATS / table->floats, 1);
}

static void pull_rows(Embeddings *embeddings, const uint32_t *rows, size_t count, float *compact)
{
    Device *device = embeddings->device;
    const Table *table = embeddings->table;
    uint32_t *numbers = (uint32_t *)(compact + rows_per_transfer(table) * table->floats);
    Rows whole = rows_of(embeddings, 0, table->floats, numbers, count);
    device->upload(device, numbers, rows, count * sizeof *rows);
    device->rows_gather(device, &whole, compact);
    device->download(device, embeddings->floats, compact, count * table->floats * sizeof(float));
    for (size_t i = 0; i < count; i++)
        memcpy(table_floats(table, rows[i]), embeddings->floats + i * table->floats,
               table->floats * sizeof(float));
}

static bool pull_below(Embeddings *embeddings, const uint64_t *wanted, size_t end, Error *error)
{
    Device *device = embeddings->device;
    const Table *table = embeddings->table;
    size_t most = rows_per_transfer(table), count = 0;
    float *compact = device->allocate(device, most * (table->floats + 1) * sizeof(float), error);
    if (!compact)
        return false;
    ARRAY_RESERVE(embeddings->floats, embeddings->float_capacity, most * table->floats);
    uint32_t *rows = memory_resize(NULL, most, sizeof *rows);
    for (size_t word = 0; word * 64 < end; word++)
        for (uint64_t bits = wanted[word] & table->live[word]; bits; bits &= bits - 1) {
            rows[count] = (uint32_t)(word * 64) + (uint32_t)__builtin_ctzll(bits);
            count += rows[count] < end;
            if (count == most)
                pull_rows(embeddings, rows, count, compact), count = 0;
        }
    pull_rows(embeddings, rows, count, compact);
    free(rows);
    device->release(device, compact);
    return device->is_healthy(device, error);
}

bool embeddings_pull(Embeddings *embeddings, const uint64_t *wanted, Error *error)
{
    return embeddings->placement != PLACEMENT_MIRRORED ||
           pull_below(embeddings, wanted, MINIMUM(embeddings->table->end, embeddings->mirror_rows),
                      error);
}

/* Makes room for this many rows, or else gives the mirror up. */
static bool fit_mirror(Embeddings *embeddings, size_t needed, Error *error)
{
    if (embeddings->placement != PLACEMENT_MIRRORED || needed <= embeddings->mirror_rows)
        return true;
    Device *device = embeddings->device;
    size_t floats = embeddings->table->floats, available = device->memory_available(device);
    size_t room = (available - available / SPARED_ONE_IN) / sizeof(float) / floats;
    size_t rows = MINIMUM(MAXIMUM(2 * needed, SMALLEST_MIRROR), room);
    float *old = embeddings->mirror, *mirror = NULL;
    if (rows >= needed) {
        if (!(mirror = device->allocate(device, rows * floats * sizeof(float), error)))
            return false;
        device->copy_columns(device, &(Columns){embeddings->mirror_rows, floats, floats, floats,
                                                old, mirror, false});
    } else if (embeddings->must_mirror) {
        error_set(error, "%s has no room for a table of %zu ids", device->description, needed);
        return error_hint(error, "Set table.placement = host, or lower table.max_memory.");
    } else {
        if (old && !embeddings_pull(embeddings, embeddings->table->live, error))
            return false;
        log_info("at %zu ids the table no longer fits on the device, and stays on the host",
                 needed);
        embeddings->placement = PLACEMENT_ON_HOST;
    }
    if (old)
        device->release(device, old);
    embeddings->mirror = mirror;
    embeddings->mirror_rows = mirror ? rows : 0;
    return true;
}

bool embeddings_push(Embeddings *embeddings, Error *error)
{
    const Table *table = embeddings->table;
    size_t most = rows_per_transfer(table), floats = table->floats;
    if (!fit_mirror(embeddings, table->end, error))
        return false;
    for (size_t first = 0; embeddings->placement == PLACEMENT_MIRRORED && first < table->end;
         first += most) {
        size_t count = MINIMUM(most, table->end - first);
        ARRAY_RESERVE(embeddings->floats, embeddings->float_capacity, count * floats);
        for (size_t i = 0; i < count; i++)
            memcpy(embeddings->floats + i * floats, table_floats(table, (uint32_t)(first + i)),
                   floats * sizeof(float));
        embeddings->device->upload(embeddings->device, embeddings->mirror + first * floats,
                                   embeddings->floats, count * floats * sizeof(float));
    }
    return true;
}

/* Four weights come from each draw. */
static void draw_weights(Segment segment, uint64_t stream, float *weights)
{
    float scale = segment.radius * 0x1p-15F;
    for (size_t j = 0; j < segment.width; j += 4) {
        uint64_t bits = random_at(stream, j);
        for (size_t k = j; k < MINIMUM(j + 4, segment.width); k++, bits >>= 16)
            weights[k] = segment.center + scale * (float)(int16_t)bits;
    }
}

static void initialise_row(const void *context, uint64_t key, float *floats)
{
    const Embeddings *embeddings = context;
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        Segment segment = embeddings->segments[kind];
        if (segment.center != 0 || segment.radius != 0)
            draw_weights(segment, key + embeddings->seed + kind, floats + segment.offset);
    }
}

void embeddings_begin_resolving(const Embeddings *embeddings, uint64_t clock, bool is_ahead,
                                Ids *ids)
{
    ids->resolving = (KeyBatch){.count = ids->bags.distinct,
                                .keys = ids->keys,
                                .uses = ids->uses,
                                .rows = ids->rows,
                                .fresh = ids->fresh,
                                .clock = clock,
                                .initialise = initialise_row,
                                .context = embeddings,
                                .is_ahead = is_ahead};
}

/* A mirror is sent its new rows whole, at the end of the staging buffer. */
static void stage_fresh_rows(const Table *table, Features *features, const Ids *ids, Lookup *lookup)
{
    uint32_t *rows = features_append(features, lookup->fresh, sizeof *rows);
    float *floats = features_append(features, lookup->fresh * table->floats, sizeof *floats);
    for (size_t i = 0; i < lookup->fresh; i++) {
        rows[i] = ids->rows[ids->fresh[i]];
        memcpy(floats + i * table->floats, table_floats(table, rows[i]),
               table->floats * sizeof *floats);
    }
    lookup->fresh_rows = rows;
    lookup->sent[0] = floats;
}

/* Each lane may take a run of row numbers and use only the first of them. */
static bool resolve_keys(Embeddings *embeddings, uint64_t clock, Features *features, Ids *ids,
                         Lookup *lookup, Error *error)
{
    Table *table = embeddings->table;
    if (ids->resolving.is_ahead) {
        resolve_finish(table, &ids->resolving);
    } else {
        if (!fit_mirror(embeddings, table->end + ids->bags.distinct + table->lane_count * ROW_RUN,
                        error))
            return false;
        embeddings_begin_resolving(embeddings, clock, false, ids);
        resolve_now(table, embeddings->pool, &ids->resolving);
    }
    lookup->fresh = ids->resolving.fresh_count;
    if (embeddings->placement == PLACEMENT_MIRRORED)
        stage_fresh_rows(table, features, ids, lookup);
    return true;
}

bool embeddings_locate(Embeddings *embeddings, bool learning, uint64_t clock, Features *features,
                       Ids *ids, Lookup *lookup, Error *error)
{
    size_t count = ids->bags.distinct;
    *lookup = (Lookup){0};
    if (!learning)
        table_find(embeddings->table, ids->keys, count, ids->rows);
    else if (!resolve_keys(embeddings, clock, features, ids, lookup, error))
        return false;
    for (Kind kind = 0; embeddings->placement == PLACEMENT_ON_HOST && kind < SPARSE_KINDS; kind++) {
        const Segment *segment = &embeddings->segments[kind];
        Rows rows = rows_of(embeddings, segment->offset, segment->width, ids->rows,
                            segment->width ? count : 0);
        float *weights = features_append(features, count * segment->width, sizeof *weights);
        embeddings->host->rows_gather(embeddings->host, &rows, weights);
        lookup->sent[kind] = weights;
    }
    return true;
}

void embeddings_gather(const Embeddings *embeddings, const Ids *ids, ptrdiff_t device_offset,
                       const bool trained[SPARSE_KINDS], Tape *tape, Lookup *lookup)
{
    Device *device = tape->device;
    bool is_on_host = embeddings->placement == PLACEMENT_ON_HOST;
    lookup->staged_rows = staged_at(ids->rows, device_offset);
    if (lookup->fresh_rows) {
        Rows fresh = rows_of(embeddings, 0, embeddings->table->floats,
                             staged_at(lookup->fresh_rows, device_offset), lookup->fresh);
        device->rows_scatter(device, &fresh, staged_at(lookup->sent[0], device_offset));
    }
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        const Segment *segment = &embeddings->segments[kind];
        if (!segment->width)
            continue;
        Rows rows = rows_of(embeddings, segment->offset, segment->width, lookup->staged_rows,
                            ids->bags.distinct);
        lookup->vectors[kind] = tape_tensor(
            tape, rows.count, rows.width,
            is_on_host ? staged_at(lookup->sent[kind], device_offset) : NULL, trained[kind]);
        if (!is_on_host && !tape->error.kind)
            device->rows_gather(device, &rows, lookup->vectors[kind]->data);
    }
}

void embeddings_update(Embeddings *embeddings, Kind kind, const Update *update,
                       const StepRates *host_rates, const Ids *ids, const Lookup *lookup)
{
    Device *device = embeddings->device;
    const Segment *segment = &embeddings->segments[kind];
    const float *gradients = lookup->vectors[kind]->gradient;
    Rows rows = rows_of(embeddings, segment->offset, segment->width, lookup->staged_rows,
                        ids->bags.distinct);
    if (embeddings->placement != PLACEMENT_ON_HOST) {
        device->rows_update(device, update, &rows, gradients);
        return;
    }
    LossScale scale = {0};
    Update on_host = *update;
    on_host.rates = host_rates;
    on_host.loss_scale = &scale;
    on_host.squares = NULL; /* it is on the device, and rows are not clipped */
    rows.numbers = ids->rows;
    ARRAY_RESERVE(embeddings->floats, embeddings->float_capacity, rows.count * rows.width + 1);
    if (update->loss_scale)
        device->download(device, &scale, update->loss_scale, sizeof scale);
    device->download(device, embeddings->floats, gradients,
                     rows.count * rows.width * sizeof(float));
    embeddings->host->rows_update(embeddings->host, &on_host, &rows, embeddings->floats);
}
