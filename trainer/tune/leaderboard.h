/* What each trial of a search has reached. It has no lock of its own. */
#pragma once

#include "trainer/loop/best_checkpoint.h"
#include "trainer/tune/space.h"

typedef enum Ending {
    ENDING_NONE,     /* it is running */
    ENDING_FINISHED, /* it had all its epochs, or stopped improving */
    ENDING_DROPPED,  /* it was not going to catch up with the best of its family */
    ENDING_TIMEOUT,
    ENDING_FAILED
} Ending;

typedef struct Entry {
    size_t number; /* from 1, in the order that the trials began */
    Candidate candidate;
    char *changes; /* from space_describe */
    Ending ending;
    double seconds;

    /* Its best evaluation. A higher value is better, whichever way the metric goes. */
    DevScore score;
    double epochs; /* 0 before the first evaluation */
    bool can_win;  /* a job could end at that evaluation */

    /* It has had the test of finalists.h, and comes before the entries that have not. */
    bool is_finalist;
    double second_value;
} Entry;

/* Start from a zeroed one. An entry never moves. */
typedef struct Leaderboard {
    Entry **entries; /* those that can win come first, from the best down */
    size_t count, capacity;
} Leaderboard;

void leaderboard_free(Leaderboard *board);

/* Takes `changes`. Returns NULL if a trial with the same ones has begun already. */
Entry *leaderboard_add(Leaderboard *board, Candidate candidate, char *changes);

/* Call it after a score has changed. */
void leaderboard_sort(Leaderboard *board);

/* How many entries can win. */
size_t leaderboard_contenders(const Leaderboard *board);

/* The best entry of this family that can win, other than `except`; or NULL. */
const Entry *leaderboard_best_of_family(const Leaderboard *board, uint8_t family,
                                        const Entry *except);
