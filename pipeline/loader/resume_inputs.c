#include "pipeline/loader/resume_inputs.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool share_a_name(const Strings *some, const Strings *others)
{
    json_t *set = json_object();
    for (size_t i = 0; i < some->count; i++)
        json_object_set_new_nocheck(set, some->items[i], json_true());
    bool is_shared = false;
    for (size_t i = 0; i < others->count && !is_shared; i++)
        is_shared = json_object_get(set, others->items[i]);
    json_decref(set);
    return is_shared;
}

static bool is_listed_again(const InputState *state, const Inputs *inputs)
{
    if (state->slot == SIZE_MAX || !state->epoch_states[AHEAD].passes)
        return false;
    const Input *input = &inputs->items[state->slot];
    bool owns = !input->source->owns;
    for (size_t i = 0; !owns && i < state->partition_count; i++)
        owns = input->source->owns(input, state->partitions[i]->name);
    return owns;
}

static const char CHOICES[] = "To carry this model on regardless, add --continue. To start over, "
                              "add --fresh. Or set another job.output.";

static bool refuse_to_abandon(const InputState *state, Error *error)
{
    error_usage(error, "%s is partly trained, and is no longer listed", state->name);
    return error_hint(error, CHOICES);
}

/* A shuffle window that cannot be refilled is dropped. Its inputs resume from before the
 * window. */
static bool check_window(Position *position, bool may_continue, Error *error)
{
    Window *window = &position->window;
    for (size_t i = 0; i < window->run_count; i++) {
        const InputState *state = window->runs[i].input_state;
        if (state->slot != SIZE_MAX)
            continue;
        if (!may_continue)
            return refuse_to_abandon(state, error);
        log_warning("without %s the last shuffle window cannot be completed; up to %" PRIu64
                    " of its examples may be trained again",
                    state->name, window->emitted);
        window->run_count = window->emitted = 0;
    }
    return true;
}

bool resume_inputs_check_restart(Position *position, const Inputs *inputs, const Strings *names,
                                 bool may_continue, Error *error)
{
    bool is_related = !position->names.count || share_a_name(&position->names, names);
    for (size_t i = 0; i < position->window.run_count; i++)
        is_related |= position->window.runs[i].input_state->slot != SIZE_MAX;
    for (size_t i = 0; i < position->input_count; i++)
        is_related |= is_listed_again(position->input_states[i], inputs);
    if (!is_related && !may_continue) {
        error_usage(error,
                    "the output folder holds a job that was trained on %s, and none of its "
                    "inputs is listed now",
                    position->names.items[0]);
        return error_hint(error, CHOICES);
    }
    for (size_t i = 0; i < position->input_count; i++) {
        InputState *state = position->input_states[i];
        if (state->slot != SIZE_MAX || !state->epoch_states[AHEAD].open ||
            state->epoch_states[AHEAD].abandoned)
            continue;
        if (!may_continue)
            return refuse_to_abandon(state, error);
        log_info("leaving %s partly trained", state->name);
        state->epoch_states[AHEAD].abandoned = state->epoch_states[TRAINED].abandoned = true;
    }
    strings_free(&position->names);
    for (size_t i = 0; i < names->count; i++)
        strings_add(&position->names, names->items[i]);
    return check_window(position, may_continue, error);
}
