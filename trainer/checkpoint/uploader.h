/* Copies what a job publishes to publish.to. Bases and deltas go in order, from a thread of its
 * own, so that training goes on while the store is slow or away. uploader_close and uploader_finish
 * accept a NULL uploader. */
#pragma once

#include "trainer/checkpoint/output_dir.h"

typedef struct Uploader Uploader;

/* Call it before any setting is logged or saved, since it refuses a URL with credentials. */
bool uploader_check_settings(const Config *config, Error *error);

/* Sets `uploader` if the config has publish.to. It fails at once if the store cannot be listed. */
bool uploader_open(Uploader **uploader, const Output *output, Error *error);
void uploader_close(Uploader *uploader);

/* Uploads the remaining versions, and waits. Without publish.every, a job that has finished uploads
 * its final model as a base, unless the newest version is that model already. For a job that was
 * stopped, a failure is only logged, since the next run uploads the rest. */
bool uploader_finish(Uploader *uploader, bool is_finished, Error *error);
