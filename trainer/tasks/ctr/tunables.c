/* What `pipeline tune` searches for a click model. */
#include "trainer/tasks/ctr/commands.h"

#include "pipeline/base/memory.h"
#include "pipeline/config/schema.h"

static const Tunable KEYS[] = {
    {"model", "type", "linear fm wide_deep deepfm dcn2 dlrm din mmoe", "wide_deep",
     .is_unordered = true, .shapes_model = true},
    {"model", "embedding_dim", "2 4 8 16 32 64 128", "8", .shapes_model = true},
    {"model", "hidden", "32 64 64,32 128,64 256,128 256,256,128", "128,64", .shapes_model = true},
    {"model", "cross_layers", "1 2 3", "2", .shapes_model = true},
    {"model", "quantiles", TUNABLE_UNSET " 8 16 32 64 128", TUNABLE_UNSET, .shapes_model = true},
    {"model", "bucket_numbers", "false true", "true", .shapes_model = true},
    {"model", "dropout", "0 0.1 0.2 0.3 0.5", .usual = "0"},
    {"model", "embedding_dropout", "0 0.1 0.2 0.3 0.5 0.7", .usual = "0"},
    {"table", "admit_after", "1 2 4 8 16 32", .usual = "1"},
    {"train", "batch_size", "32 64 128 256 512 1024 2048 4096", .usual = "256"},
    {"train", "shuffle", "false true", "false", .needs_whole_input = true},
    {"train", "sparse_optimizer", "adagrad adam", "adagrad", .follows = {"optimizer"}},
    {"train", "dense_optimizer", "adagrad adam", "adam", .follows = {"optimizer"}},
    {"train", "wide_learning_rate", "0.001 0.002 0.005 0.01 0.02 0.03 0.04 0.05 0.07 0.12 0.2 0.4",
     "0.07", .follows = {"sparse_learning_rate", "learning_rate"}},
    {"train", "sparse_learning_rate", "0.001 0.002 0.005 0.01 0.02 0.05 0.1 0.2 0.4", "0.02",
     .follows = {"learning_rate"}},
    {"train", "dense_learning_rate", "0.0001 0.0003 0.001 0.003 0.01 0.03", "0.001",
     .follows = {"learning_rate"}},
    {"train", "sparse_l2", "0 0.01 0.03 0.1 0.3 1 3", "0", .follows = {"l2"}},
    {"train", "weight_decay", "0 0.01 0.03 0.1 0.3", .usual = "0"},
};
_Static_assert(COUNT_OF(KEYS) <= MOST_TUNABLES, "a Candidate has room for every key");

/* Settings that suit different kinds of table, and lie too far apart for small changes to reach. */
static const char *const STARTS[] = {
    /* Mostly the effects of single ids, with a tower that learns too slowly to memorise them. */
    "type=wide_deep hidden=64 quantiles=none batch_size=256 wide_learning_rate=0.04 "
    "sparse_learning_rate=0.005 "
    "dense_optimizer=adagrad dense_learning_rate=0.01 sparse_l2=0.1",
    /* Too few rows for anything but single ids. */
    "type=linear wide_learning_rate=0.12 batch_size=256",
    /* A label that depends on pairs of ids. */
    "type=deepfm embedding_dim=64 hidden=64 dropout=0.2 embedding_dropout=0.5 batch_size=2048 "
    "shuffle=true sparse_optimizer=adam sparse_learning_rate=0.02 wide_learning_rate=0.002 "
    "sparse_l2=0.1",
    /* Numbers, and categories with few values. */
    ("type=dcn2 hidden=64,32 quantiles=32 dropout=0.1 batch_size=256 sparse_learning_rate=0.1 "
     "dense_optimizer=adagrad dense_learning_rate=0.03 sparse_l2=0.1"),
};

static bool suits(const Config *config)
{
    const char *type = config->model.type;
    Schema schema = {0};
    schema_build(&schema, config, &(Error){0});
    bool has_sequence = false, has_one_label = schema.labels == 1;
    for (size_t i = 0; i < schema.count; i++)
        has_sequence |= schema.fields[i].shared != NULL;
    schema_free(&schema);
    if (string_equals(type, "din"))
        return has_sequence;
    if (string_equals(type, "mmoe"))
        return !has_one_label;
    return has_one_label || !string_equals(type, "fm");
}

const Tunables CTR_TUNABLES = {KEYS, COUNT_OF(KEYS), STARTS, COUNT_OF(STARTS), suits};
