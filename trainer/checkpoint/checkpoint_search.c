#include "trainer/checkpoint/checkpoint_search.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"
#include "trainer/loop/best_checkpoint.h"

#include <stdlib.h>

static const Partition ALL_SHARDS = {0};

typedef struct SearchOrder {
    uint64_t step;
    uint64_t owner; /* of the output folder, as the leader sees it */
} SearchOrder;

static void send_order(const Output *output, ProcessGroup *processes, Ranks ranks, uint64_t step)
{
    SearchOrder order = {step, output_owner(output)};
    process_group_order(processes, ranks, ORDER_START, &order, sizeof order);
}

static void keep_first_error(void *context, Message *reply)
{
    Error *first = context, reported;
    wire_get_error(reply, &reported);
    if (!first->kind)
        *first = reported;
}

/* Sets `damage` unless the checkpoint is sound, and then leaves it closed. Returns false only if
 * the processes have lost one another. */
static bool try_step(const Output *output, ProcessGroup *processes, uint64_t step,
                     Checkpoint *found, Error *damage, Error *error)
{
    found->folder = output_checkpoint(output, step);
    bool is_shared = processes && model_dir_has_shards(found->folder.text);
    if (is_shared)
        send_order(output, processes, processes->holders, step);
    if (checkpoint_open(found, is_shared ? process_group_shards(processes) : ALL_SHARDS, damage))
        *damage = (Error){0};
    if (is_shared &&
        !process_group_collect(processes, processes->holders, keep_first_error, damage, error))
        return false;
    if (damage->kind)
        checkpoint_close(found);
    return true;
}

static bool find_newest(const Output *output, ProcessGroup *processes, const uint64_t *steps,
                        size_t count, Checkpoint *found, Error *error)
{
    for (size_t i = 0; i < count; i++) {
        Error damage;
        if (!try_step(output, processes, steps[i], found, &damage, error))
            return false;
        if (!damage.kind)
            return true;
        if (damage.kind == ERROR_USAGE) {
            *error = damage;
            return false;
        }
        if (i + 1 == count) {
            *error = damage;
            return error_hint(
                error, "There is no older undamaged checkpoint. To start over, add --fresh.");
        }
        log_warning("%s; falling back to the checkpoint before it", damage.message);
    }
    return true;
}

static bool is_sound_model(const char *folder)
{
    ModelDir dir = {0};
    bool is_sound = model_dir_open(&dir, folder, false, &(Error){0});
    model_dir_close(&dir);
    return is_sound;
}

/* The best weights may outlast their checkpoint. The damage may be in its training state, or model/
 * may be a copy, as it is with shards or LoRA. */
static bool has_sound_weights(const Output *output, const char *folder)
{
    return is_sound_model(output_model_is_current(output, folder) ? output->model.text : folder);
}

static bool verify_best(const Output *output, ProcessGroup *processes, Checkpoint *found,
                        Error *error)
{
    BestCheckpoint saved;
    best_checkpoint_restore(&saved, json_object_get(found->dir.state, "selection"));
    uint64_t newest = json_get_count(found->dir.state, "step"),
             step = output_model_step(output, newest, &saved.retention);
    if (step == newest)
        return true;
    Checkpoint *best = memory_allocate(1, sizeof *best);
    Error damage;
    bool goes_on = try_step(output, processes, step, best, &damage, error);
    if (goes_on && damage.kind == ERROR_USAGE) {
        *error = damage;
        goes_on = false;
    } else if (goes_on && damage.kind) {
        bool is_kept = has_sound_weights(output, best->folder.text);
        found->best = is_kept ? BEST_ONLY_IN_MODEL : BEST_LOST;
        log_warning("%s; that was the best checkpoint, %s", damage.message,
                    is_kept ? "and model/ keeps its weights"
                            : "so the best is now picked from the resumed step on");
    }
    checkpoint_close(best);
    free(best);
    return goes_on;
}

/* The other processes may not see this folder, so the leader verifies all its shards. */
static bool open_named(const Output *output, const char *from, Checkpoint *found, Error *error)
{
    found->folder = path_join(output->checkpoints.text, from);
    if (file_exists(from) || !file_exists(found->folder.text))
        found->folder = *from == '/' ? path_join("", from + 1) : path_join(".", from);
    return checkpoint_open(found, ALL_SHARDS, error) || error_prefix(error, "--from");
}

static bool find(const Output *output, JobFlags flags, ProcessGroup *processes, Checkpoint *found,
                 Error *error)
{
    if (flags.fresh)
        return true;
    if (flags.from)
        return open_named(output, flags.from, found, error);
    uint64_t *steps;
    size_t count;
    bool searched = output_list(output, &steps, &count, error) &&
                    find_newest(output, processes, steps, count, found, error);
    free(steps);
    return searched;
}

bool checkpoint_search(const Output *output, JobFlags flags, ProcessGroup *processes,
                       Checkpoint *found, Error *error)
{
    if (!find(output, flags, processes, found, error) ||
        !verify_best(output, processes, found, error))
        return false;
    if (processes)
        send_order(output, processes, processes->all, NO_STEP);
    return true;
}

static void verify_own_shards(const Output *output, ProcessGroup *processes, uint64_t step)
{
    Checkpoint *candidate = memory_allocate(1, sizeof *candidate);
    candidate->folder = output_checkpoint(output, step);
    Error damage;
    if (checkpoint_open(candidate, process_group_shards(processes), &damage))
        damage = (Error){0};
    checkpoint_close(candidate);
    free(candidate);
    Bytes reply = wire_begin();
    wire_put_error(&reply, &damage);
    messenger_send(processes->messenger, processes->leader, KIND_REPLY, &reply);
}

bool checkpoint_search_assist(const Output *output, ProcessGroup *processes, Error *error)
{
    for (;;) {
        Message message;
        SearchOrder order;
        if (!process_group_take(processes, processes->leader, ORDER_START, &message, error))
            return false;
        wire_get(&message, &order, 1, sizeof order);
        if (!process_group_finish(processes, &message, error) ||
            !output_check_owner(output, order.owner, error))
            return false;
        if (order.step == NO_STEP)
            return true;
        verify_own_shards(output, processes, order.step);
    }
}
