/* The global shuffle: a trainer deals each example that it reads to a random trainer, and trains on
 * what it is dealt. A reader's position moves as it deals, so a cut first drains every mixer. Any
 * fault fails the mesh. */
#pragma once

#include "trainer/loop/job.h"

typedef struct Mixer Mixer;

Mixer *mixer_create(Job *job);
void mixer_destroy(Mixer *mixer); /* which may be NULL */

/* False while some trainer has too much of what this one dealt still to take. */
bool mixer_has_room(Mixer *mixer);
void mixer_deal(Mixer *mixer, const Examples *examples);

/* A batch, which lasts until the second call after, or NULL. It `may_wait` briefly. A part batch is
 * given once nothing has come for a while, or at once if it `is_last`. */
Features *mixer_take(Mixer *mixer, bool may_wait, bool is_last);

/* Tells all how many examples it has dealt them. It is drained once it has heard that from all, and
 * has given out just so many. */
void mixer_mark(Mixer *mixer);
bool mixer_is_drained(Mixer *mixer);
