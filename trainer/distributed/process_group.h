/* A job on several processes, as the rest of the trainer sees it. The first trainer leads: it runs
 * the usual loop, owns the output folder, and asks the others for whatever it needs of them. They
 * only step and obey. For a job of one process, each of these does nothing or the obvious. */
#pragma once

#include "trainer/loop/step.h"

typedef struct Team Team;

/* In this order, as the job opens. `open` sets job->team, if there are other processes. */
bool team_open(Job *job, Error *error);
bool team_choose_shard(Job *job, bool is_unrepeatable, Error *error);
uint32_t team_gpu(const Job *job);
void team_adjust(Job *job, Training *training);
json_t *team_await_blueprint(Job *job, Error *error); /* these two only for a text job */
void team_send_blueprint(Job *job);
bool team_choose_method(Job *job, Error *error);
bool team_await_start(Job *job, bool *resumes, uint64_t *step, uint64_t *origin,
                      Error *error); /* all but the leader */
void team_divide(Job *job, Reading *reading);
bool team_start(Job *job, Error *error);

/* `fail` tells the others, unless `failure` is NULL. `close` waits for them. */
void team_fail(Job *job, const Error *failure);
void team_close(Job *job);

bool team_is_leader(const Job *job);
bool team_is_server(const Job *job);
bool team_holds_rows(const Job *job);
Share team_inputs(const Job *job);

/* All of the job, for all but the leader. */
bool team_follow(Job *job, Error *error);

/* The rest are for the leader. This is its step_take. */
Ending team_lead(Job *job, Error *error);

/* Adds the others' tallies and counts to its own. */
bool team_gather(Job *job, Error *error);

/* Brings all to rest, with every update applied, until the next team_lead. With `whole_windows`
 * they first finish the shuffle windows that they alone know of. */
bool team_cut(Job *job, bool whole_windows, Error *error);

/* Of all the trainers, after a cut. It appends what their joins hold. */
json_t *team_position(Job *job, Bytes *pending, Error *error);

void team_summarise(Job *job, json_t *summary);

/* For messages, since team_start. */
double team_seconds_waited(const Job *job);
