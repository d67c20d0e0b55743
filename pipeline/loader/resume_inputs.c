#include "pipeline/loader/resume_inputs.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum MatchKey { BY_IDENTITY, BY_STAMP, BY_NAME, MATCH_KEYS } MatchKey;

static char *key_text(MatchKey by, const char *identity, uint64_t stamp, const char *name)
{
    if (by == BY_STAMP)
        return stamp ? string_format("%" PRIx64, stamp) : NULL;
    return string_copy(by == BY_IDENTITY ? identity : name);
}

/* Maps each value of this key to the indexes of the unmatched input states that have it, in
 * order. */
static json_t *index_unmatched(const Position *position, MatchKey by)
{
    json_t *index = json_object();
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *state = position->input_states[i];
        char *key =
            state->slot == SIZE_MAX
                ? key_text(by, state->identity, state->epoch_states[AHEAD].stamp, state->name)
                : NULL;
        if (key && !json_object_get(index, key))
            json_object_set_new_nocheck(index, key, json_array());
        if (key)
            json_array_append_new(json_object_get(index, key), json_count(i));
        free(key);
    }
    return index;
}

static void match_by(Position *position, const Inputs *inputs, InputState **states, MatchKey by)
{
    json_t *index = index_unmatched(position, by);
    for (size_t i = 0; i < inputs->count; i++) {
        const Input *input = &inputs->items[i];
        char *key = states[i] ? NULL : key_text(by, input->identity, input->stamp, input->name);
        json_t *candidates = key ? json_object_get(index, key) : NULL;
        free(key);
        if (!json_array_size(candidates))
            continue;
        states[i] = position->input_states[json_integer_value(json_array_get(candidates, 0))];
        states[i]->slot = i;
        json_array_remove(candidates, 0);
        if (by != BY_IDENTITY && states[i]->epoch_states[AHEAD].passes)
            log_info("taking %s for what was %s", input->identity, states[i]->identity);
        if (by != BY_IDENTITY)
            position_rename(position, states[i], input->identity, input->name);
    }
    json_decref(index);
}

InputState **resume_inputs_match(Position *position, const Inputs *inputs)
{
    InputState **states = memory_allocate(inputs->count, sizeof(InputState *));
    for (size_t i = 0; i < position->input_count; i++)
        position->input_states[i]->slot = SIZE_MAX;
    for (MatchKey by = 0; by < MATCH_KEYS; by++)
        match_by(position, inputs, states, by);
    for (size_t i = 0; i < inputs->count; i++)
        if (!states[i]) {
            states[i] =
                position_add_input(position, inputs->items[i].identity, inputs->items[i].name);
            states[i]->slot = i;
        }
    return states;
}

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
