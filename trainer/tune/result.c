#include "trainer/tune/result.h"

#include "pipeline/base/memory.h"
#include "trainer/tasks/training_task.h"
#include "trainer/tune/config_edit.h"

#include <string.h>

enum { MOST_LISTED = 40 };

static const char HEADING[] = "# Trials of `pipeline tune`";
static const char *const ENDINGS[] = {[ENDING_FINISHED] = "finished",
                                      [ENDING_DROPPED] = "dropped",
                                      [ENDING_TIMEOUT] = "timeout",
                                      [ENDING_FAILED] = "failed"};

static void append_entry(Bytes *out, const Entry *entry)
{
    bytes_print(out, "# %5zu  ", entry->number);
    if (entry->epochs > 0)
        bytes_print(out, "%8.6f  %8.6f  %6g", entry->score.value, entry->score.loss, entry->epochs);
    else
        bytes_print(out, "%8s  %8s  %6s", "-", "-", "-");
    bytes_print(out, "  %7.1f  %-8s  %s\n", entry->seconds, ENDINGS[entry->ending],
                *entry->changes ? entry->changes : "(none)");
}

static void append_data(Bytes *out, const DataCache *cache)
{
    static const char *const JUDGES[] = {[DEV_INPUTS] = "of data.dev",
                                         [DEV_SHARE] = "of data.dev_share",
                                         [DEV_LATEST] = "that are the latest of data.train"};
    bytes_print(out, "# Each trained on %zu examples%s, and was judged on %zu %s.\n",
                cache->train.count, cache->is_partial ? " from the start of data.train" : "",
                cache->dev.count, JUDGES[cache->dev_kind]);
    if (cache->is_partial || cache->dev_kind == DEV_LATEST)
        bytes_print(out, "# This config trains on all of data.train.\n");
}

static void append_finalists(Bytes *out, const Leaderboard *board)
{
    if (!board->count || !board->entries[0]->is_finalist)
        return;
    bytes_print(
        out,
        "# The finalists go by the mean of their score below and this one, on earlier rows:\n#");
    for (size_t i = 0; i < board->count && board->entries[i]->is_finalist; i++)
        bytes_print(out, "%s trial %zu %.6f", i ? "," : "", board->entries[i]->number,
                    board->entries[i]->second_value);
    bytes_print(out, "\n");
}

static void append_table(Bytes *out, const Space *space, const Leaderboard *board)
{
    bytes_print(out, "\n%s, from the best down. %s.\n", HEADING,
                leaderboard_contenders(board) ? "The first is this config"
                                              : "None had a result in time");
    append_data(out, space->cache);
    append_finalists(out, board);
    bytes_print(out, "#\n# trial  %8s      loss  epochs  seconds  ending    changes\n",
                training_task_of(space->given)->best_metric);
    size_t unlisted = 0;
    for (size_t i = 0; i < board->count; i++) {
        if (i < MOST_LISTED || board->entries[i]->candidate.is_given)
            append_entry(out, board->entries[i]);
        else
            unlisted++;
    }
    if (unlisted)
        bytes_print(out, "# %zu more did worse.\n", unlisted);
}

/* If the file is the result of an earlier search, that search's table no longer describes it. */
static void remove_earlier_table(Bytes *out)
{
    char *start = strstr(out->data, HEADING), *end = start;
    if (!start || start < out->data + 2 || strncmp(start - 2, "\n\n", 2) != 0)
        return;
    while (*end == '#')
        end = strchr(end, '\n') + 1;
    memmove(start - 1, end, strlen(end) + 1);
    out->size = strlen(out->data);
}

bool result_append(Bytes *out, const Space *space, const Leaderboard *board, Error *error)
{
    Config config = {0};
    const Config *chosen = space->given;
    if (leaderboard_contenders(board)) {
        const Entry *best = board->entries[0];
        space_configure(space, best->candidate, (uint64_t)best->epochs, &config);
        chosen = &config;
    }
    bool is_written = config_edit(out, &space->given->file_text, chosen, error);
    config_free(&config);
    if (is_written) {
        remove_earlier_table(out);
        append_table(out, space, board);
    }
    return is_written;
}
