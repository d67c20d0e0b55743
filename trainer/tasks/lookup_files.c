#include "trainer/tasks/lookup_files.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/random.h"
#include "readers/formats/key_names.h"
#include "readers/sources/sources.h"
#include "trainer/tasks/loading.h"

#include <math.h>
#include <stdlib.h>

/* A changed table is read once it has stayed the same for this many seconds. */
static const double POLL_SECONDS = 1;

enum { ROWS_FOR_NAMES = 1000 };

typedef struct LookupFile {
    const PlannedLookup *lookup;
    Strings names; /* the one input */
    Schema schema;
    LookupTable *newer; /* than the checkpoint's */
    uint64_t read_stamp, seen_stamp;
    double next_poll;
} LookupFile;

struct LookupFiles {
    FeatureStore *store;
    Config config; /* it borrows from the job's */
    const DecodeObserver *observer;
    LookupFile files[MOST_LOOKUPS];
};

/* The settings that describe the training data's layout or select its records do not apply. */
static Config config_for_tables(const Config *config)
{
    Config own = *config;
    own.data = (__typeof__(own.data)){.encoding = config->data.encoding,
                                      .max_record = config->data.max_record,
                                      .pipe_timeout = config->data.pipe_timeout,
                                      .flush_after = config->data.flush_after,
                                      .interleave = 1,
                                      .readers = 1};
    return own;
}

static bool read_through(const LoaderOptions *loading, uint64_t most, Error *error)
{
    DataLoader *loader = loader_open(loading, error);
    Next next = loader ? NEXT_BATCH : NEXT_FAILED;
    Batch *batch;
    for (uint64_t seen = 0; seen < most && next == NEXT_BATCH;
         seen += next == NEXT_BATCH ? batch->examples.count : 0)
        next = loader_next(loader, INFINITY, &batch, error);
    loader_close(loader);
    return next != NEXT_FAILED;
}

/* RecBole's item_id:token is the column item_id. */
static bool has_column(const Strings *columns, const char *name)
{
    size_t size = strlen(name);
    for (size_t i = 0; i < columns->count; i++)
        if (!strncasecmp(columns->items[i], name, size) &&
            (!columns->items[i][size] || columns->items[i][size] == ':'))
            return true;
    return false;
}

static bool refuse_columns(const LookupFile *file, const Strings *columns, const char *problem,
                           Error *error)
{
    Bytes list = {0};
    for (size_t i = 0; i < columns->count && list.size < 300; i++)
        bytes_print(&list, "%s%s", i ? ", " : "", columns->items[i]);
    error_usage(error, "%s %s", file->lookup->input, problem);
    error_hint(error, "Its columns are: %s.", list.size ? list.data : "");
    bytes_free(&list);
    return false;
}

static bool is_in_earlier_table(const LookupFiles *files, const LookupFile *file,
                                const Field *field)
{
    for (const LookupFile *earlier = files->files; earlier < file; earlier++)
        if (schema_find(&earlier->schema, field->name, strlen(field->name)))
            return true;
    return false;
}

static bool build_schema(const LookupFiles *files, LookupFile *file, const Strings *columns,
                         Error *error)
{
    const FeaturePlan *plan = files->store->plan;
    const Schema *all = plan->schema;
    if (!has_column(columns, file->lookup->key->name))
        return refuse_columns(file, columns, "has no column of that name", error);
    Config listed = {0};
    Bytes names = {0};
    config_add(&listed, "fields", file->lookup->key->name, "id", "", error);
    for (const Field *field = all->fields; field < all->fields + all->count; field++) {
        if (!plan_may_look_up(plan, file->lookup, field) || !has_column(columns, field->name) ||
            is_in_earlier_table(files, file, field))
            continue;
        char *roles = field->shared ? string_format("categories \"%s\"",
                                                    field->separator ? field->separator : "")
                                    : string_copy(field->roles ? field->declaration : "category");
        bool lacks_key =
            field->roles == ROLE_NUMBER && plan->categories[field->index] != NO_CATEGORY;
        char *declaration = string_format("%s%s", lacks_key ? "category, " : "", roles);
        config_add(&listed, "fields", field->name, declaration, "", error);
        bytes_print(&names, "%s%s", names.size ? ", " : "", field->name);
        free(declaration);
        free(roles);
    }
    bool built =
        names.size
            ? schema_build_fields(&file->schema, &listed, error)
            : refuse_columns(file, columns,
                             "has no other column that [fields] lists as a category or a number",
                             error);
    for (Field *own = file->schema.fields; built && own < file->schema.fields + file->schema.count;
         own++)
        own->key_seed = schema_find(all, own->name, strlen(own->name))->key_seed;
    if (built) {
        file->schema.has_version_1_values = all->has_version_1_values;
        schema_index(&file->schema);
        log_info("%s gives %.300s", file->lookup->input, names.data);
    }
    bytes_free(&names);
    config_free(&listed);
    return built;
}

static bool find_fields(const LookupFiles *files, LookupFile *file, Error *error)
{
    KeyNames columns;
    key_names_init(&columns, true);
    Config lenient = files->config;
    lenient.data.max_bad = (Amount){.count = UINT64_MAX};
    Decoding decoding = {.config = &lenient,
                         .schema = &(Schema){0},
                         .observer = &columns.observer,
                         .is_quiet = true};
    LoaderOptions loading = loading_once(&decoding, &file->names);
    bool found = read_through(&loading, ROWS_FOR_NAMES, error) &&
                 build_schema(files, file, &columns.names, error);
    key_names_free(&columns);
    return found;
}

typedef struct Filling {
    LookupTable *table;
    uint64_t repeated; /* a key that has two rows, or 0 */
    size_t keyless;
    Bytes places[2]; /* of those rows */
} Filling;

static void add_rows(void *context, const Scheduled *scheduled)
{
    const Taken *taken = &scheduled->taken;
    Filling *filling = context;
    for (size_t row = taken->first; row < taken->first + taken->count; row++) {
        uint64_t key = taken->examples->contexts[row].id;
        filling->keyless += !key;
        if (key && !filling->repeated && !lookup_table_add(filling->table, taken->examples, row))
            filling->repeated = key;
    }
}

static void find_places(void *context, const Scheduled *scheduled)
{
    const Taken *taken = &scheduled->taken;
    Filling *filling = context;
    for (size_t row = taken->first; row < taken->first + taken->count; row++)
        if (taken->examples->contexts[row].id == filling->repeated && !filling->places[1].size)
            taken_describe_place(taken, row, &filling->places[filling->places[0].size > 0]);
}

static LookupTable *read_table(const LookupFiles *files, const LookupFile *file, Error *error)
{
    Filling filling = {.table = lookup_table_create(&file->schema)};
    Decoding decoding = {.config = &files->config,
                         .schema = &file->schema,
                         .observer = files->observer,
                         .is_quiet = true};
    LoaderOptions loading = loading_once(&decoding, &file->names);
    loading.watcher = (TakeWatcher){add_rows, &filling};
    bool read = read_through(&loading, UINT64_MAX, error);
    loading.watcher.watch = find_places;
    if (read && filling.repeated && read_through(&loading, UINT64_MAX, error))
        error_set(error, "%s: its %s is also that of %s",
                  filling.places[1].size ? filling.places[1].data : file->lookup->input,
                  file->lookup->key->name,
                  filling.places[0].size ? filling.places[0].data : "an earlier row");
    bytes_free(&filling.places[0]);
    bytes_free(&filling.places[1]);
    if (!read || filling.repeated) {
        if (!read && error->kind != ERROR_USAGE)
            *error->hint = '\0'; /* data.max_bad does not apply */
        lookup_table_release(filling.table);
        return NULL;
    }
    if (filling.keyless)
        log_warning("%s has %zu rows without a %s, which are not used", file->lookup->input,
                    filling.keyless, file->lookup->key->name);
    lookup_table_seal(filling.table);
    return filling.table;
}

/* A number that changes when the table's files do. Fails if they cannot be read twice. */
static bool take_stamp(const LookupFiles *files, const LookupFile *file, uint64_t *stamp,
                       Error *error)
{
    Inputs inputs = {0};
    bool valid = sources_expand(&file->names, &files->config, false, &inputs, error);
    *stamp = 0;
    for (const Input *input = inputs.items; valid && input < inputs.items + inputs.count; input++) {
        *stamp = random_at(*stamp + input->size, input->stamp + input->node);
        if (input->once || input->endless)
            valid = error_usage(error, "%s must end, and be readable more than once", input->name);
    }
    inputs_free(&inputs);
    return valid;
}

static bool open_file(LookupFiles *files, size_t index, Error *error)
{
    FeatureStore *store = files->store;
    LookupFile *file = &files->files[index];
    file->lookup = &store->plan->lookups[index];
    strings_add(&file->names, file->lookup->input);
    if (!take_stamp(files, file, &file->read_stamp, error) || !find_fields(files, file, error))
        return false;
    LookupTable *table = read_table(files, file, error);
    if (table && store->tables[index] &&
        lookup_tables_have_same_columns(table, store->tables[index]))
        file->newer = table;
    else if (table)
        store_set_table(store, index, table);
    return table;
}

LookupFiles *lookup_files_open(FeatureStore *store, const Config *config,
                               const DecodeObserver *observer, Error *error)
{
    LookupFiles *files = memory_allocate(1, sizeof *files);
    files->store = store;
    files->config = config_for_tables(config);
    files->observer = observer;
    for (size_t i = 0; i < store->plan->lookup_count; i++) {
        if (open_file(files, i, error))
            continue;
        error_prefix(error, "lookup %s", store->plan->lookups[i].key->name);
        lookup_files_close(files);
        return NULL;
    }
    plan_derive_input(store->plan, store->tables);
    return files;
}

void lookup_files_close(LookupFiles *files)
{
    for (size_t i = 0; files && i < MOST_LOOKUPS; i++) {
        strings_free(&files->files[i].names);
        schema_free(&files->files[i].schema);
        lookup_table_release(files->files[i].newer);
    }
    free(files);
}

/* A live job keeps its table if the new one cannot be read. */
static LookupTable *poll_file(void *context, size_t lookup, bool is_live)
{
    LookupFiles *files = context;
    LookupFile *file = &files->files[lookup];
    LookupTable *table = file->newer;
    file->newer = NULL;
    if (table || !is_live || clock_seconds() < file->next_poll)
        return table;

    double start = clock_seconds();
    Error error;
    uint64_t before = file->seen_stamp;
    bool exists = take_stamp(files, file, &file->seen_stamp, &error);
    file->next_poll = start + MAXIMUM(POLL_SECONDS, 100 * (clock_seconds() - start));
    if (file->seen_stamp != before || file->seen_stamp == file->read_stamp)
        return NULL;
    file->read_stamp = file->seen_stamp;
    table = exists ? read_table(files, file, &error) : NULL;
    if (!table)
        log_warning("lookup %s keeps its earlier table: %s", file->lookup->key->name,
                    error.message);
    return table;
}

FeatureOptions lookup_files_options(LookupFiles *files)
{
    return (FeatureOptions){files->store, FEATURES_TRAIN, poll_file, files};
}
