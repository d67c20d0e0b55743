#include "trainer/checkpoint/publisher.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/telemetry/milestone.h"

#include <inttypes.h>
#include <stdlib.h>

/* Bounds on the number of deltas between two bases. */
enum { FEWEST_DELTAS = 32, MOST_DELTAS = 1000, FEWEST_REMOVALS_KEPT = 1 << 16 };

/* A base or a delta that is being written. */
typedef struct Version {
    const Output *output;
    PublishedVersion link;
    bool is_head; /* the next delta names it as its parent */
    Path draft;
    json_t *description;
    uint64_t checksum;
    Snapshot *snapshot; /* NULL while there is none */
} Version;

struct Publisher {
    Snapshots *snapshots;
    const Config *config;
    const TrainState *state;

    Version base, delta;
    Recent recent;
    bool has_head, withholding, wants_base;
    PublisherHold hold;
    uint64_t head, head_step, head_version, last_version;
    size_t deltas, delta_rows; /* since the last base */
    double due;
};

bool publisher_open(Publisher **result, Snapshots *snapshots, Error *error)
{
    const Output *output = snapshots->output;
    const Config *config = snapshots->learner->settings->config;
    const char *folder = output->published.text;
    Path drafts[2] = {output_draft(output, DRAFT_BASE), output_draft(output, DRAFT_DELTA)};
    if (!path_remove(drafts[0].text, error) || !path_remove(drafts[1].text, error))
        return false;
    if (config->publish.every == 0)
        return delta_chain_prune(folder, 0, error);

    Publisher *publisher = *result = memory_allocate(1, sizeof *publisher);
    publisher->snapshots = snapshots;
    publisher->config = config;
    publisher->state = snapshots->learner->state;
    publisher->base = (Version){.output = output, .link.is_base = true, .draft = drafts[0]};
    publisher->delta = (Version){.output = output, .draft = drafts[1]};
    recent_start(&publisher->recent, publisher->state);
    PublishedVersion *links = NULL;
    size_t count = 0;
    bool opened = folder_create(folder, error) && delta_chain_list(folder, &links, &count, error);
    publisher->last_version = count ? links[count - 1].version : 0;
    free(links);
    return opened;
}

/* On the writer's thread. */
static bool commit_version(void *context, Error *error)
{
    Version *version = context;
    const char *folder = version->output->published.text;
    return output_check_lock(version->output, error) &&
           model_dir_finish(version->draft.text, version->description, NULL, NULL,
                            &version->checksum, error) &&
           file_move(version->draft.text, delta_chain_path(folder, version->link).text, error) &&
           (!version->link.is_base ||
            delta_chain_prune(folder, version->output->config->publish.keep, error));
}

/* A version is the time in milliseconds, so that none is used twice, even after --fresh. */
static bool begin(Publisher *publisher, Version *version, bool is_head, Error *error)
{
    version->link.version = publisher->last_version =
        MAXIMUM(publisher->last_version + 1, (uint64_t)timestamp_now());
    version->is_head = is_head;
    json_t *published = json_pack("{so sb}", "version", json_count(version->link.version), "delta",
                                  !version->link.is_base);
    if (publisher->has_head)
        json_object_set_new(published, "parent", json_bits(publisher->head));
    json_decref(version->description);
    json_object_set_new(version->description = snapshots_describe_model(publisher->snapshots),
                        "published", published);
    model_dir_set_precision(version->description,
                            model_published_precision(publisher->snapshots->learner->model));

    SnapshotOptions options = {.draft_kind = version->link.is_base ? DRAFT_BASE : DRAFT_DELTA,
                               .is_head = is_head,
                               .on_durable = commit_version,
                               .context = version};
    if (!(version->snapshot = snapshot_begin(publisher->snapshots, &options, error)))
        return false;
    if (is_head) {
        publisher->delta_rows += publisher->state->counters.changed;
        publisher->head_step = publisher->state->step;
    }
    publisher->deltas++;
    if (version->link.is_base)
        publisher->deltas = publisher->delta_rows = 0;
    return true;
}

static bool finish(Publisher *publisher, Version *version, Error *error)
{
    Snapshot *snapshot = version->snapshot;
    version->snapshot = NULL;
    if (!snapshot)
        return true;
    if (!snapshot_finish(snapshot, error))
        return false;
    if (version->is_head) {
        publisher->has_head = true;
        publisher->head = version->checksum;
        publisher->head_version = version->link.version;
    }
    return true;
}

static bool is_fit_to_publish(Publisher *publisher)
{
    double loss = recent_measure(&publisher->recent, publisher->state).loss,
           bound = publisher->config->publish.max_loss;
    bool withholding = loss > bound;
    if (withholding && !publisher->withholding)
        log_warning("withholding the model: its recent loss of %.4f is above publish.max_loss",
                    loss);
    if (!withholding && publisher->withholding)
        log_info("publishing again, at a recent loss of %.4f", loss);
    publisher->withholding = withholding;
    return !withholding;
}

/* While the model is withheld, the list of removed keys grows. Once that list is longer than the
 * table, a new base is cheaper than a delta. */
static void bound_changes(Publisher *publisher)
{
    const Counters *counters = &publisher->state->counters;
    if (counters->removed > MAXIMUM(counters->ids, FEWEST_REMOVALS_KEPT))
        publisher->has_head = false;
    if (!publisher->has_head)
        snapshot_clear_dirty_rows(publisher->snapshots);
}

static bool publish(Publisher *publisher, Error *error)
{
    if (!is_fit_to_publish(publisher)) {
        bound_changes(publisher);
        return true;
    }
    if (!publisher->has_head)
        return finish(publisher, &publisher->base, error) &&
               begin(publisher, &publisher->base, true, error);
    return begin(publisher, &publisher->delta, true, error);
}

/* Called just after a delta, so that a new base is no older than the deltas that it replaces. */
static bool wants_new_base(const Publisher *publisher)
{
    return !publisher->base.snapshot && publisher->deltas >= FEWEST_DELTAS &&
           (publisher->deltas >= MOST_DELTAS ||
            publisher->delta_rows >= publisher->state->counters.ids);
}

bool publisher_pump(Publisher *publisher, Error *error)
{
    if (!publisher)
        return true;
    Version *base = &publisher->base, *delta = &publisher->delta;
    if (base->snapshot && snapshot_pump(base->snapshot) && !finish(publisher, base, error))
        return false;
    if (delta->snapshot && snapshot_pump(delta->snapshot)) {
        if (!finish(publisher, delta, error))
            return false;
        publisher->wants_base = wants_new_base(publisher);
    }
    return true;
}

static bool is_held(const Publisher *publisher)
{
    if (publisher->hold == HOLD_UNLESS_FIRST)
        return publisher->last_version;
    return publisher->hold == HOLD_AFTER_BASE && publisher->has_head;
}

static bool is_head_due(const Publisher *publisher, double now)
{
    bool is_writing_head =
        publisher->delta.snapshot || (publisher->base.snapshot && publisher->base.is_head);
    return now >= publisher->due && !is_writing_head && !is_held(publisher) &&
           publisher->state->step != publisher->head_step;
}

bool publisher_is_due(const Publisher *publisher, double now)
{
    return publisher && (publisher->wants_base || is_head_due(publisher, now));
}

bool publisher_begin_due(Publisher *publisher, double now, Error *error)
{
    bool wants_base = publisher->wants_base;
    publisher->wants_base = false;
    if (wants_base && !is_held(publisher) && is_fit_to_publish(publisher) &&
        !begin(publisher, &publisher->base, false, error))
        return false;
    if (!is_head_due(publisher, now))
        return true;
    publisher->due = now + publisher->config->publish.every;
    return publish(publisher, error);
}

bool publisher_is_busy(const Publisher *publisher)
{
    return publisher && (publisher->base.snapshot || publisher->delta.snapshot);
}

static bool finish_both(Publisher *publisher, Error *error)
{
    bool finished = finish(publisher, &publisher->base, error);
    return finish(publisher, &publisher->delta, error) && finished;
}

void publisher_hold(Publisher *publisher, PublisherHold hold)
{
    if (publisher)
        publisher->hold = hold;
}

/* The recent loss was that of the model which is being discarded. */
bool publisher_restart(Publisher *publisher, Error *error)
{
    if (!publisher)
        return true;
    if (!finish_both(publisher, error))
        return false;
    publisher->has_head = publisher->wants_base = false;
    publisher->head_step = 0;
    publisher->due = 0;
    recent_start(&publisher->recent, publisher->state);
    return true;
}

bool publisher_flush(Publisher *publisher, Error *error)
{
    if (!publisher)
        return true;
    if (!finish_both(publisher, error))
        return false;
    bool has_news = publisher->state->step != publisher->head_step && !is_held(publisher);
    if (has_news && !publish(publisher, error))
        return false;
    return finish_both(publisher, error);
}

void publisher_close(Publisher *publisher)
{
    if (!publisher)
        return;
    Error ignored;
    finish_both(publisher, &ignored);
    json_decref(publisher->base.description);
    json_decref(publisher->delta.description);
    free(publisher);
}

uint64_t publisher_version(const Publisher *publisher)
{
    return publisher ? publisher->head_version : 0;
}

bool publisher_is_withholding(const Publisher *publisher)
{
    return publisher && publisher->withholding;
}
