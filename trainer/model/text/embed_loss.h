/* The losses of the task embed: in-batch negatives, CoSENT, and the squared error of similarities.
 *
 * The first two compare all the records of a batch, which may lie in several micro-batches and on
 * several trainers. So the step first gathers every embedding, and keeps the activations of only
 * one micro-batch. The loss gives the gradients of all embeddings. Each other micro-batch of this
 * trainer is then run again, with the same dropout, and backward from its part of those gradients
 * (Gao et al., 2021).
 *
 * Trainers that have collectives exchange their embeddings. Trainers of parameter servers cannot,
 * and each computes those of the others itself. */
#pragma once

#include "trainer/model/pass.h"

/* TextHead.loss. The batch's records either all have a score, or none has. */
void embed_loss(Pass *pass, const LossOptions *options);
