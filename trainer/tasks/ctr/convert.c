/* `convert` for click logs: the decoded examples, with their keys hashed. */
#include "trainer/tasks/ctr/commands.h"

#include "readers/formats/converted.h"
#include "trainer/tasks/browse.h"

/* A record of about this size is decoded while it is still in the cache. */
enum { RECORD_BYTES = 96 << 10 };

typedef struct Conversion {
    RecordWriter *writer;
    const Schema *schema; /* that of the inputs */
    Examples held;
    Bytes record;
} Conversion;

static bool write_held(Conversion *conversion, Error *error)
{
    if (!conversion->held.count)
        return true;
    conversion->record.size = 0;
    converted_encode(&conversion->record, conversion->schema, &conversion->held);
    conversion->writer->examples += conversion->held.count;
    conversion->held.count = 0;
    return conversion->writer->write(conversion->writer, &conversion->record, error);
}

static bool add_batch(void *context, const Batch *batch, Error *error)
{
    Conversion *conversion = context;
    Examples *held = &conversion->held;
    conversion->writer->bad += batch->gap_count;
    for (size_t i = 0; i < batch->examples.count; i++) {
        examples_append(held, &batch->examples, i, 1);
        size_t bytes =
            10 * examples_id_count(held) + held->count * (12 + 4 * (size_t)held->number_width);
        if (bytes >= RECORD_BYTES && !write_held(conversion, error))
            return false;
    }
    return true;
}

bool ctr_convert(const Config *config, RecordWriter *writer, Error *error)
{
    Conversion conversion = {.writer = writer};
    Schema schema = {0};
    FeatureStore *store = NULL;
    bool done = ctr_command_schema(&schema, config, error) &&
                ctr_command_store(&store, config, &schema, NULL, error);
    conversion.schema = done && store ? &store->plan->input : &schema;
    Browsing browsing = {.decoding = {.config = config, .schema = conversion.schema},
                         .names = &config->data.train,
                         .most = UINT64_MAX,
                         .as_training = config->data.clicks.count,
                         .each = add_batch,
                         .context = &conversion};
    examples_init(&conversion.held, conversion.schema);
    done = done && browse(&browsing, error) && write_held(&conversion, error);
    writer->is_synthetic = browsing.synthetic;
    browsing_free(&browsing);
    examples_free(&conversion.held);
    bytes_free(&conversion.record);
    store_destroy(store);
    schema_free(&schema);
    return done;
}
