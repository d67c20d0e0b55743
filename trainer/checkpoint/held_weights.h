/* Once training has ended and is saved, each holder can replace its weights with its share of an
 * earlier checkpoint's. The job then evaluates that checkpoint, and no process has all the rows. */
#pragma once

#include "trainer/checkpoint/snapshot.h"

/* Whether the holders' weights are all that a checkpoint's model consists of. The features' state
 * and a geo trainer's own table are not among them, and the guard would copy each replaced row. */
bool held_weights_are_replaceable(const Snapshots *snapshots);

/* For the leader, while training is paused. Nothing may be trained or saved afterwards. */
bool held_weights_load(const Snapshots *snapshots, uint64_t step, Error *error);

/* For the other holders. It closes the order, and replies. */
bool held_weights_load_requested(const Snapshots *snapshots, Message *order, Error *error);
