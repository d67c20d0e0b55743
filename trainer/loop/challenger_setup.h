/* How a job's challengers are opened and closed. The functions are in the order in which a job
 * calls them. All but the first do nothing if `challengers` is NULL. */
#pragma once

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/loop/challengers.h"

/* Makes the config of every model. Sets `challengers` to NULL if the config has no [challenger
 * NAME] and no job.champion. Free them even if this fails. */
bool challengers_configure(Challengers **challengers, const Config *config, JobFlags flags,
                           Error *error);

/* Gives them to the champion's learner. The flags are as in Challengers. */
void challengers_attach(Challengers *challengers, Learner *champion, ProcessGroup *processes,
                        bool is_endless, bool is_unrepeatable);

/* Leaves room for the other models' tables. */
void challengers_limit_memory(const Challengers *challengers, const Config *config,
                              ModelOptions *options);

/* If job.champion names one of the checkpoint's challengers, that becomes the checkpoint's model.
 * This alone also acts if `challengers` is NULL. */
bool challengers_promote(const Challengers *challengers, Checkpoint *found, Error *error);

/* For the leader, once the champion has its weights: builds each challenger, and restores those
 * that the checkpoint has. It logs the challengers that are new, changed or gone. */
bool challengers_start(Challengers *challengers, const Checkpoint *found, Error *error);

/* The leader then tells the other processes how each challenger has started, and they do the same.
 */
void challengers_announce(const Challengers *challengers);
bool challengers_follow(Challengers *challengers, const Checkpoint *found, Error *error);

/* Comes before the process group is closed. */
void challengers_close_strategies(Challengers *challengers);

/* `close` comes after the data loader's, and before the champion's. `free` comes last of all, since
 * it frees the champion's config. */
void challengers_close(Challengers *challengers);
void challengers_free(Challengers *challengers);
