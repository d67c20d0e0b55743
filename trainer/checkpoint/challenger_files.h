/* Writes the challengers into a checkpoint. Each is a model folder of its own, challengers/NAME.
 *
 * Their tensors are begun at the same step as the champion's, and are finished before the
 * champion's writer is let go on. So they are all durable when that writer commits the checkpoint.
 * A challenger whose weights have diverged is left out, and does not fail the checkpoint. */
#pragma once

#include "trainer/checkpoint/parts.h"
#include "trainer/loop/challengers.h"

/* This process's writers. Start from a zeroed one. */
typedef struct ChallengerWriters {
    struct {
        AsyncWriter *writer;
        Path folder;
        bool has_diverged;
    } items[MOST_CHALLENGERS];
    Error error; /* the first that is to fail the checkpoint */
} ChallengerWriters;

/* `draft` is the checkpoint's folder. The leader also writes the tensors in `shared`. The writers
 * set the challengers' entries of `sums`. */
bool challenger_writers_begin(ChallengerWriters *writers, const Challengers *challengers,
                              const char *draft, const ManifestEntry *shared, size_t shared_count,
                              HolderSums *sums, Error *error);

/* `pump` writes a little more, and returns true once all are finished. `finish` waits for that.
 * `check` then says whether the checkpoint may be committed. */
bool challenger_writers_pump(ChallengerWriters *writers);
void challenger_writers_finish(ChallengerWriters *writers);
bool challenger_writers_check(const ChallengerWriters *writers, Error *error);

/* Completes a challenger's folder once every process has written its part. If it has diverged, this
 * removes the folder instead, and sets `has_diverged`. Any thread. */
bool challenger_files_finish(const char *draft, const Challengers *challengers, size_t index,
                             const HolderSums *holders, json_t *model, const json_t *state,
                             bool *has_diverged, Error *error);

/* Reads the comparisons that the leader has written. */
bool challenger_files_read_comparisons(const TensorFile *file, Challenger *challenger,
                                       Error *error);
