#include "pipeline/loader/resume_inputs.h"

#include "pipeline/base/log.h"
#include "pipeline/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum Clue { BY_IDENTITY, BY_STAMP, BY_NAME, CLUES } Clue;

static char *spell_clue(Clue clue, const char *identity, uint64_t stamp, const char *name)
{
    if (clue == BY_STAMP)
        return stamp ? string_format("%" PRIx64, stamp) : NULL;
    return string_copy(clue == BY_IDENTITY ? identity : name);
}

/* From each clue to the unmatched input_states that have it, in order. */
static json_t *index_tracks(const Position *position, Clue clue)
{
    json_t *index = json_object();
    for (size_t i = 0; i < position->input_count; i++) {
        const InputState *track = position->input_states[i];
        char *key =
            track->slot == SIZE_MAX
                ? spell_clue(clue, track->identity, track->epoch_states[AHEAD].stamp, track->name)
                : NULL;
        if (key && !json_object_get(index, key))
            json_object_set_new_nocheck(index, key, json_array());
        if (key)
            json_array_append_new(json_object_get(index, key), json_count(i));
        free(key);
    }
    return index;
}

static void match_by(Position *position, const Inputs *inputs, InputState **input_states, Clue clue)
{
    json_t *index = index_tracks(position, clue);
    for (size_t i = 0; i < inputs->count; i++) {
        const Input *input = &inputs->items[i];
        char *key =
            input_states[i] ? NULL : spell_clue(clue, input->identity, input->stamp, input->name);
        json_t *candidates = key ? json_object_get(index, key) : NULL;
        free(key);
        if (!json_array_size(candidates))
            continue;
        input_states[i] = position->input_states[json_integer_value(json_array_get(candidates, 0))];
        input_states[i]->slot = i;
        json_array_remove(candidates, 0);
        if (clue != BY_IDENTITY && input_states[i]->epoch_states[AHEAD].passes)
            log_info("taking %s for what was %s", input->identity, input_states[i]->identity);
        if (clue != BY_IDENTITY)
            position_rename(position, input_states[i], input->identity, input->name);
    }
    json_decref(index);
}

InputState **resume_inputs_match(Position *position, const Inputs *inputs)
{
    InputState **input_states = memory_allocate(inputs->count, sizeof(InputState *));
    for (size_t i = 0; i < position->input_count; i++)
        position->input_states[i]->slot = SIZE_MAX;
    for (Clue clue = 0; clue < CLUES; clue++)
        match_by(position, inputs, input_states, clue);
    for (size_t i = 0; i < inputs->count; i++)
        if (!input_states[i]) {
            input_states[i] =
                position_add_input(position, inputs->items[i].identity, inputs->items[i].name);
            input_states[i]->slot = i;
        }
    return input_states;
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

static bool is_listed_again(const InputState *track, const Inputs *inputs)
{
    if (track->slot == SIZE_MAX || !track->epoch_states[AHEAD].passes)
        return false;
    const Input *input = &inputs->items[track->slot];
    bool owns = !input->source->owns;
    for (size_t i = 0; !owns && i < track->mark_count; i++)
        owns = input->source->owns(input, track->marks[i]->name);
    return owns;
}

static const char CHOICES[] = "To carry this model on regardless, add --continue. To start over, "
                              "add --fresh. Or set another job.output.";

static bool refuse_to_abandon(const InputState *track, Error *error)
{
    error_usage(error, "%s is partly trained, and is no longer listed", track->name);
    return error_hint(error, CHOICES);
}

/* A window that cannot be filled again is given up. Its inputs go on from before it. */
static bool check_window(Position *position, bool willing, Error *error)
{
    Window *window = &position->window;
    for (size_t i = 0; i < window->run_count; i++) {
        const InputState *track = window->runs[i].track;
        if (track->slot != SIZE_MAX)
            continue;
        if (!willing)
            return refuse_to_abandon(track, error);
        log_warning("without %s the last shuffle window cannot be completed; up to %" PRIu64
                    " of its examples may be trained again",
                    track->name, window->emitted);
        window->run_count = window->emitted = 0;
    }
    return true;
}

bool resume_inputs_check_restart(Position *position, const Inputs *inputs, const Strings *names,
                                 bool willing, Error *error)
{
    bool is_related = !position->names.count || share_a_name(&position->names, names);
    for (size_t i = 0; i < position->window.run_count; i++)
        is_related |= position->window.runs[i].track->slot != SIZE_MAX;
    for (size_t i = 0; i < position->input_count; i++)
        is_related |= is_listed_again(position->input_states[i], inputs);
    if (!is_related && !willing) {
        error_usage(error,
                    "the output folder holds a job that was trained on %s, and none of its "
                    "inputs is listed now",
                    position->names.items[0]);
        return error_hint(error, CHOICES);
    }
    for (size_t i = 0; i < position->input_count; i++) {
        InputState *track = position->input_states[i];
        if (track->slot != SIZE_MAX || !track->epoch_states[AHEAD].open ||
            track->epoch_states[AHEAD].shelved)
            continue;
        if (!willing)
            return refuse_to_abandon(track, error);
        log_info("leaving %s partly trained", track->name);
        track->epoch_states[AHEAD].shelved = track->epoch_states[TRAINED].shelved = true;
    }
    strings_free(&position->names);
    for (size_t i = 0; i < names->count; i++)
        strings_add(&position->names, names->items[i]);
    return check_window(position, willing, error);
}
