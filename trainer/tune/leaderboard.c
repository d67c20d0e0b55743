#include "trainer/tune/leaderboard.h"

#include "pipeline/base/memory.h"

#include <stdlib.h>
#include <string.h>

void leaderboard_free(Leaderboard *board)
{
    for (size_t i = 0; i < board->count; i++) {
        free(board->entries[i]->changes);
        free(board->entries[i]);
    }
    free((void *)board->entries);
}

Entry *leaderboard_add(Leaderboard *board, Candidate candidate, char *changes)
{
    for (size_t i = 0; i < board->count; i++)
        if (!strcmp(board->entries[i]->changes, changes)) {
            free(changes);
            return NULL;
        }
    Entry *entry = memory_allocate(1, sizeof *entry);
    *entry = (Entry){.number = board->count + 1, .candidate = candidate, .changes = changes};
    ARRAY_RESERVE(board->entries, board->capacity, board->count + 1);
    board->entries[board->count++] = entry;
    return entry;
}

static int compare_entries(const void *one, const void *other)
{
    const Entry *a = *(Entry *const *)one, *b = *(Entry *const *)other;
    if (a->is_finalist != b->is_finalist)
        return a->is_finalist ? -1 : 1;
    double lead = (a->score.value + a->second_value) - (b->score.value + b->second_value);
    if (a->is_finalist && lead != 0)
        return lead > 0 ? -1 : 1;
    if (a->can_win != b->can_win)
        return a->can_win ? -1 : 1;
    if ((a->epochs > 0) != (b->epochs > 0))
        return a->epochs > 0 ? -1 : 1;
    int order = dev_score_beats(b->score, a->score) - dev_score_beats(a->score, b->score);
    return order ? order : (a->number > b->number) - (a->number < b->number);
}

void leaderboard_sort(Leaderboard *board)
{
    qsort((void *)board->entries, board->count, sizeof(Entry *), compare_entries);
}

size_t leaderboard_contenders(const Leaderboard *board)
{
    size_t count = 0;
    while (count < board->count && board->entries[count]->can_win)
        count++;
    return count;
}

const Entry *leaderboard_best_of_family(const Leaderboard *board, uint8_t family,
                                        const Entry *except)
{
    for (size_t i = 0; i < board->count && board->entries[i]->can_win; i++)
        if (board->entries[i]->candidate.family == family && board->entries[i] != except)
            return board->entries[i];
    return NULL;
}
