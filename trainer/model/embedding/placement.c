#include "trainer/model/embedding/placement.h"

#include "kernels/arithmetic.h"
#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/model/embedding/quantize.h"

static size_t vector_bytes(const Embeddings *embeddings, Kind kind)
{
    return quantized_bytes(kind_precision(kind, embeddings->precision),
                           embeddings->segments[kind].width);
}

size_t embeddings_quantized_floats(const Embeddings *embeddings)
{
    size_t bytes = vector_bytes(embeddings, KIND_WIDE) + vector_bytes(embeddings, KIND_EMBEDDING);
    return round_up(bytes, sizeof(float)) / sizeof(float);
}

size_t embeddings_row_offset(const Embeddings *embeddings, Kind kind)
{
    size_t start = embeddings->table->floats_at;
    if (embeddings->precision == ROW_PRECISION_FP32)
        return start + embeddings->segments[kind].offset * sizeof(float);
    return start + (kind == KIND_WIDE ? 0 : vector_bytes(embeddings, KIND_WIDE));
}

void embeddings_place(Embeddings *embeddings, const Devices *devices, TablePlacement wanted,
                      bool is_used_on_host)
{
    Device *device = devices->chosen;
    embeddings->pool = devices->pool;
    embeddings->mirror = (Mirror){.table = embeddings->table, .device = device};
    embeddings->working =
        (WorkingRows){.table = embeddings->table, .device = device, .host = devices->host};
    embeddings->must_mirror = wanted == TABLE_PLACEMENT_DEVICE;
    embeddings->is_used_on_host = device->is_host || is_used_on_host;
    if (device->is_host && embeddings->precision == ROW_PRECISION_FP32)
        embeddings->placement = PLACEMENT_SHARED;
    else if (embeddings->is_used_on_host || wanted == TABLE_PLACEMENT_HOST)
        embeddings->placement = PLACEMENT_ON_HOST;
    else
        embeddings->placement = PLACEMENT_MIRRORED;
}

/* A row's floats, its source, its key, and its place in the working set. */
size_t embeddings_staged_words(const Embeddings *embeddings)
{
    if (embeddings->precision != ROW_PRECISION_FP32)
        return embeddings->segments[KIND_WIDE].width + embeddings->segments[KIND_EMBEDDING].width;
    return embeddings->placement == PLACEMENT_SHARED ? 0 : embeddings->table->floats + 4;
}

void embeddings_free(Embeddings *embeddings)
{
    mirror_free(&embeddings->mirror);
    working_rows_free(&embeddings->working);
    table_destroy(embeddings->table);
}

bool embeddings_pull(Embeddings *embeddings, const uint64_t *wanted, Error *error)
{
    Device *device = embeddings->working.device;
    working_rows_write_back(&embeddings->working);
    return mirror_pull(&embeddings->mirror, wanted, error) && device->is_healthy(device, error);
}

/* Makes room in the mirror for all the table's rows, or else gives the mirror up. */
static bool fit_mirror(Embeddings *embeddings, Error *error)
{
    Mirror *mirror = &embeddings->mirror;
    size_t needed = embeddings->table->end;
    if (embeddings->placement != PLACEMENT_MIRRORED)
        return true;
    if (mirror_can_hold(mirror, needed))
        return mirror_reserve(mirror, needed, error);
    if (embeddings->must_mirror) {
        error_set(error, "%s has no room for a table of %zu ids", mirror->device->description,
                  needed);
        return error_hint(error, "Set table.placement = host, or lower table.max_memory.");
    }
    if (!mirror_pull(mirror, NULL, error))
        return false;
    log_info("at %zu ids the table no longer fits on the device, and stays on the host", needed);
    mirror_free(mirror);
    embeddings->placement = PLACEMENT_ON_HOST;
    return true;
}

/* A mirror that was there before is older than the table, and must not be pulled. */
bool embeddings_push(Embeddings *embeddings, Error *error)
{
    mirror_free(&embeddings->mirror);
    if (!fit_mirror(embeddings, error))
        return false;
    if (embeddings->placement == PLACEMENT_MIRRORED)
        mirror_push(&embeddings->mirror);
    return true;
}

/* Four weights come from each draw. */
static void draw_weights(Segment segment, uint64_t stream, float *weights)
{
    for (size_t j = 0; j < segment.width; j += 4) {
        uint64_t bits = random_at(stream, j);
        for (size_t k = j; k < MINIMUM(j + 4, segment.width); k++, bits >>= 16)
            weights[k] = arithmetic_first_weight(segment, bits);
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
                                .leaves_floats = !embeddings->is_used_on_host,
                                .is_ahead = is_ahead};
}

static Rows whole_rows(float *table, size_t row_floats, const Ids *ids)
{
    return (Rows){table, row_floats, 0, row_floats, ids->padded_distinct, ids->rows, row_floats};
}

static Rows rows_on_host(const Table *table, const Ids *ids)
{
    return whole_rows(table_floats(table, 0), table->row_bytes / sizeof(float), ids);
}

static Rows rows_of_segment(Rows rows, Segment segment)
{
    rows.offset = segment.offset;
    rows.width = rows.stride = segment.width;
    return rows;
}

/* Stages the source of each row, and the keys of those that the GPU is to draw. */
static uint32_t *stage_sources(const Embeddings *embeddings, Features *features, const Ids *ids,
                               Lookup *lookup)
{
    _Static_assert((int)SPARSE_KINDS == (int)ROW_SEGMENTS, "a row has a segment of each kind");
    size_t count = ids->padded_distinct;
    uint32_t *sources = features_append(features, count, sizeof *sources);
    uint64_t *keys = features_append(features, count, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        sources[i] = ROW_IS_CURRENT;
    for (size_t i = 0; ids->resolving.leaves_floats && i < lookup->fresh; i++) {
        sources[ids->fresh[i]] = ROW_IS_NEW;
        keys[ids->fresh[i]] = ids->keys[ids->fresh[i]];
    }
    lookup->sources = (RowSources){.sources = sources, .keys = keys, .seed = embeddings->seed};
    memcpy(lookup->sources.segments, embeddings->segments, sizeof embeddings->segments);
    return sources;
}

static bool stage_working_set(Embeddings *embeddings, Features *features, const Ids *ids,
                              Lookup *lookup, Error *error)
{
    WorkingRows *working = &embeddings->working;
    size_t count = ids->padded_distinct, floats = embeddings->table->floats;
    uint32_t *sources = stage_sources(embeddings, features, ids, lookup);
    uint32_t *places = features_append(features, count, sizeof *places);
    float *sent = features_append(features, count * floats, sizeof *sent);
    for (uint32_t i = 0; i < count; i++)
        places[i] = ids->rows[i] == NO_ROW ? NO_ROW : i;
    if (!working_rows_begin(working, ids->rows, count, sent, sources, error))
        return false;
    lookup->sources.sent = sent;
    lookup->sources.previous = working->sets[!working->current].on_device;
    lookup->rows = whole_rows(working->sets[working->current].on_device, floats, ids);
    lookup->rows.numbers = places;
    return true;
}

/* A batch that is only scored needs no optimiser state. */
static void stage_weights(Embeddings *embeddings, Features *features, const Ids *ids,
                          Lookup *lookup)
{
    Device *host = embeddings->working.host;
    working_rows_write_back(&embeddings->working);
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        Rows rows =
            rows_of_segment(rows_on_host(embeddings->table, ids), embeddings->segments[kind]);
        float *weights = features_append(features, rows.count * rows.width, sizeof *weights);
        RowPrecision precision = kind_precision(kind, embeddings->precision);
        if (rows.width && precision == ROW_PRECISION_FP32)
            host->rows_gather(host, &rows, weights);
        else if (rows.width)
            dequantize_rows(precision, rows.width, embeddings->table,
                            embeddings_row_offset(embeddings, kind), rows.numbers, rows.count,
                            weights);
        lookup->sent[kind] = weights;
    }
}

static size_t resolve_keys(Embeddings *embeddings, uint64_t clock, Ids *ids)
{
    if (ids->resolving.is_ahead) {
        resolve_finish(embeddings->table, &ids->resolving);
    } else {
        embeddings_begin_resolving(embeddings, clock, false, ids);
        resolve_now(embeddings->table, embeddings->pool, &ids->resolving);
    }
    return ids->resolving.fresh_count;
}

bool embeddings_locate(Embeddings *embeddings, bool learning, uint64_t clock, Features *features,
                       Ids *ids, Lookup *lookup, Error *error)
{
    Table *table = embeddings->table;
    *lookup = (Lookup){.rows = rows_on_host(table, ids)};
    if (learning)
        lookup->fresh = resolve_keys(embeddings, clock, ids);
    else
        table_find(table, ids->keys, ids->bags.distinct, ids->rows);
    if (learning && !fit_mirror(embeddings, error))
        return false;

    if (embeddings->placement == PLACEMENT_MIRRORED) {
        lookup->rows = whole_rows(embeddings->mirror.floats, table->floats, ids);
        if (learning)
            stage_sources(embeddings, features, ids, lookup);
    } else if (embeddings->placement == PLACEMENT_ON_HOST) {
        if (learning)
            return stage_working_set(embeddings, features, ids, lookup, error);
        stage_weights(embeddings, features, ids, lookup);
    }
    return true;
}

static void load_rows(Device *device, const Rows *rows, RowSources from, ptrdiff_t device_offset)
{
    from.sources = staged_at(from.sources, device_offset);
    from.keys = staged_at(from.keys, device_offset);
    from.sent = staged_at(from.sent, device_offset);
    device->rows_load(device, rows, &from);
}

/* fp16 must see all gradients before it updates any weight, so it stores them. */
static bool can_fuse(const Device *device, VectorUse use)
{
    return device->uses[OPTIMIZATION_FUSED_EMBEDDINGS] && use.is_only_pooled && !device->unscale;
}

void embeddings_gather(const Embeddings *embeddings, ptrdiff_t device_offset,
                       const VectorUse uses[SPARSE_KINDS], Tape *tape, Lookup *lookup)
{
    Device *device = tape->device;
    Rows whole = lookup->rows;
    whole.numbers = staged_at(whole.numbers, device_offset);
    if (lookup->sources.sources)
        load_rows(device, &whole, lookup->sources, device_offset);
    for (Kind kind = 0; kind < SPARSE_KINDS; kind++) {
        TableVectors *in_table = &lookup->in_table[kind];
        *in_table = (TableVectors){.rows = rows_of_segment(whole, embeddings->segments[kind])};
        const Rows *rows = &in_table->rows;
        bool is_trained = uses[kind].is_trained;
        if (!rows->width)
            continue;
        if (lookup->sent[kind]) {
            lookup->vectors[kind] =
                tape_tensor(tape, rows->count, rows->width,
                            staged_at(lookup->sent[kind], device_offset), false);
        } else if (rows->table && can_fuse(device, uses[kind])) {
            lookup->vectors[kind] = tape_table_vectors(tape, in_table, is_trained);
        } else {
            lookup->vectors[kind] = tape_tensor(tape, rows->count, rows->width, NULL, is_trained);
            if (tape_is_healthy(tape))
                device->rows_gather(device, rows, lookup->vectors[kind]->data);
        }
    }
}

void embeddings_update(Device *device, Kind kind, const Update *update, const Lookup *lookup)
{
    const TableVectors *in_table = &lookup->in_table[kind];
    if (in_table->pooled_gradients)
        device->bags_update(device, &in_table->bags, in_table->pooled_gradients, update,
                            &in_table->rows);
    else
        device->rows_update(device, update, &in_table->rows, lookup->vectors[kind]->gradient);
}

void embeddings_end_step(Embeddings *embeddings)
{
    if (embeddings->placement != PLACEMENT_ON_HOST)
        return;
    working_rows_end(&embeddings->working);
    if (embeddings->is_used_on_host)
        working_rows_write_back(&embeddings->working);
}
