/* A job on several processes, as the rest of the trainer sees it. The first trainer leads: it runs
 * the usual loop, owns the output folder, and asks the others for whatever it needs of them. They
 * only step and obey. For a job of one process, each of these does nothing or the obvious. */
#pragma once

#include "trainer/loop/step.h"

typedef struct ProcessGroup ProcessGroup;

/* In this order, as the job opens. `open` sets job->team, if there are other processes. */
bool process_group_open(Job *job, Error *error);
bool process_group_choose_shard(Job *job, bool is_unrepeatable, Error *error);
uint32_t process_group_gpu(const Job *job);
void process_group_adjust(Job *job, Training *training);
json_t *process_group_await_blueprint(Job *job, Error *error); /* these two only for a text job */
void process_group_send_blueprint(Job *job);
bool process_group_choose_strategy(Job *job, Error *error);
bool process_group_await_start(Job *job, bool *resumes, uint64_t *step, uint64_t *origin,
                               Error *error); /* all but the leader */
void process_group_divide(Job *job, LoaderOptions *loading);
bool process_group_start(Job *job, Error *error);

/* `fail` tells the others, unless `failure` is NULL. `close` waits for them. */
void process_group_fail(Job *job, const Error *failure);
void process_group_close(Job *job);

bool process_group_is_leader(const Job *job);
bool process_group_is_server(const Job *job);
bool process_group_holds_rows(const Job *job);
Partition process_group_inputs(const Job *job);

/* All of the job, for all but the leader. */
bool process_group_follow(Job *job, Error *error);

/* The rest are for the leader. This is its step_take. */
StopReason process_group_lead(Job *job, Error *error);

/* Adds the others' tallies and counts to its own. */
bool process_group_gather(Job *job, Error *error);

/* Brings all to rest, with every update applied, until the next process_group_lead. With
 * `whole_windows` they first finish the shuffle windows that they alone know of. */
bool process_group_cut(Job *job, bool whole_windows, Error *error);

/* Of all the trainers, after a cut. It appends what their joins hold. */
json_t *process_group_position(Job *job, Bytes *pending, Error *error);

void process_group_summarise(Job *job, json_t *summary);

/* For messages, since process_group_start. */
double process_group_seconds_waited(const Job *job);
