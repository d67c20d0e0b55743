#include "trainer/checkpoint/publisher.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "pipeline/base/timestamp.h"

#include "trainer/checkpoint/snapshot.h"
#include "trainer/model/io/delta_chain.h"
#include "trainer/model/io/model_dir.h"
#include "trainer/telemetry/progress.h"

#include <inttypes.h>
#include <stdlib.h>

/* Deltas between two bases. */
enum { FEWEST_DELTAS = 32, MOST_DELTAS = 1000, FEWEST_REMOVALS_KEPT = 1 << 16 };

/* A base or a delta on its way to the disk. */
typedef struct Edition {
    const Output *output;
    Link link;
    bool is_head; /* the next delta names it as its parent */
    Path draft;
    json_t *description;
    uint64_t checksum;
    Snapshot *snapshot; /* NULL while there is none */
} Edition;

struct Publisher {
    Job *job;

    Edition base, delta;
    Recent recent;
    bool has_head, withholding;
    uint64_t head, head_step, head_version, last_version;
    size_t deltas, delta_rows; /* since the last base */
    double due;
};

bool publisher_open(Job *job, Error *error)
{
    const char *folder = job->output.published.text;
    Path drafts[2] = {snapshot_folder(job, SORT_BASE), snapshot_folder(job, SORT_DELTA)};
    if (!path_remove(drafts[0].text, error) || !path_remove(drafts[1].text, error))
        return false;
    if (job->config->publish.every == 0)
        return delta_chain_prune(folder, 0, error);

    Publisher *publisher = job->publisher = memory_allocate(1, sizeof *publisher);
    publisher->job = job;
    publisher->base = (Edition){.output = &job->output, .link.is_base = true, .draft = drafts[0]};
    publisher->delta = (Edition){.output = &job->output, .draft = drafts[1]};
    milestone_set(&publisher->recent.older, job);
    milestone_set(&publisher->recent.newer, job);
    Link *links = NULL;
    size_t count = 0;
    bool opened = folder_create(folder, error) && delta_chain_list(folder, &links, &count, error);
    publisher->last_version = count ? links[count - 1].version : 0;
    free(links);
    return opened;
}

/* On the writer's thread. */
static bool conclude(void *context, Error *error)
{
    Edition *edition = context;
    const char *folder = edition->output->published.text;
    return model_dir_seal(edition->draft.text, edition->description, NULL, NULL, &edition->checksum,
                          error) &&
           file_move(edition->draft.text, delta_chain_path(folder, edition->link).text, error) &&
           (!edition->link.is_base ||
            delta_chain_prune(folder, edition->output->config->publish.keep, error));
}

/* A version is the time in milliseconds, so that none is used twice, even after --fresh. */
static bool begin(Publisher *publisher, Edition *edition, bool is_head, Error *error)
{
    Job *job = publisher->job;
    edition->link.version = publisher->last_version =
        MAXIMUM(publisher->last_version + 1, (uint64_t)timestamp_now());
    edition->is_head = is_head;
    json_t *published = json_pack("{so sb}", "version", json_count(edition->link.version), "delta",
                                  !edition->link.is_base);
    if (publisher->has_head)
        json_object_set_new(published, "parent", json_bits(publisher->head));
    json_decref(edition->description);
    json_object_set_new(edition->description = job_describe_model(job), "published", published);

    SnapshotOptions options = {.sort = edition->link.is_base ? SORT_BASE : SORT_DELTA,
                               .is_head = is_head,
                               .conclude = conclude,
                               .context = edition};
    if (!(edition->snapshot = snapshot_begin(job, &options, error)))
        return false;
    if (is_head) {
        publisher->delta_rows += job->counters.changed;
        publisher->head_step = job->step;
    }
    publisher->deltas++;
    if (edition->link.is_base)
        publisher->deltas = publisher->delta_rows = 0;
    return true;
}

static bool finish(Publisher *publisher, Edition *edition, Error *error)
{
    Snapshot *snapshot = edition->snapshot;
    edition->snapshot = NULL;
    if (!snapshot || !snapshot_finish(snapshot, error))
        return !snapshot;
    if (edition->is_head) {
        publisher->has_head = true;
        publisher->head = edition->checksum;
        publisher->head_version = edition->link.version;
    }
    return true;
}

static bool is_fit_to_publish(Publisher *publisher)
{
    double loss = recent_measure(&publisher->recent, publisher->job).loss,
           bound = publisher->job->config->publish.max_loss;
    bool withholding = loss > bound;
    if (withholding && !publisher->withholding)
        log_warning("withholding the model: its recent loss of %.4f is above publish.max_loss",
                    loss);
    if (!withholding && publisher->withholding)
        log_info("publishing again, at a recent loss of %.4f", loss);
    publisher->withholding = withholding;
    return !withholding;
}

/* While the model is withheld, its removals pile up. Past a point a new chain is cheaper. */
static void bound_changes(Publisher *publisher)
{
    const Counters *counters = &publisher->job->counters;
    if (counters->removed > MAXIMUM(counters->ids, FEWEST_REMOVALS_KEPT))
        publisher->has_head = false;
    if (!publisher->has_head)
        snapshot_clear_dirty_rows(publisher->job);
}

static bool publish(Publisher *publisher, Error *error)
{
    Job *job = publisher->job;
    if (!job_read_metrics(job, error))
        return false;
    if (!is_fit_to_publish(publisher)) {
        bound_changes(publisher);
        return true;
    }
    if (!publisher->has_head)
        return finish(publisher, &publisher->base, error) &&
               begin(publisher, &publisher->base, true, error);
    return begin(publisher, &publisher->delta, true, error);
}

/* Asked just after a delta, so that the base is no older than what it stands in for. */
static bool wants_new_base(const Publisher *publisher)
{
    return !publisher->base.snapshot && publisher->deltas >= FEWEST_DELTAS &&
           (publisher->deltas >= MOST_DELTAS ||
            publisher->delta_rows >= publisher->job->counters.ids);
}

bool publisher_tend(Publisher *publisher, double now, Error *error)
{
    if (!publisher)
        return true;
    Edition *base = &publisher->base, *delta = &publisher->delta;
    if (base->snapshot && snapshot_pump(base->snapshot) && !finish(publisher, base, error))
        return false;
    if (delta->snapshot && snapshot_pump(delta->snapshot)) {
        if (!finish(publisher, delta, error))
            return false;
        if (wants_new_base(publisher) &&
            (!job_read_metrics(publisher->job, error) ||
             (is_fit_to_publish(publisher) && !begin(publisher, base, false, error))))
            return false;
    }
    if (now < publisher->due || delta->snapshot || (base->snapshot && base->is_head) ||
        publisher->job->step == publisher->head_step)
        return true;
    publisher->due = now + publisher->job->config->publish.every;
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

bool publisher_flush(Publisher *publisher, Error *error)
{
    return !publisher ||
           (finish_both(publisher, error) &&
            (publisher->job->step == publisher->head_step || publish(publisher, error)) &&
            finish_both(publisher, error));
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
