/* The stages of a rank's work. Each has a file of its own, and calls only those listed after it. */
#ifndef LEVIN_CORE_STAGES_H
#define LEVIN_CORE_STAGES_H

#include "core/trainer/scoring.h"

/* rank_main.c: a rank's life, from the rendezvous to its report. */
levin_status rank_main(rank_state *self, rank_client *client, levin_error *error);

/* agreement.c. The first fails on all ranks, naming the differences, unless they are alike. */
levin_status rank_check_agreement(rank_state *self, levin_error *error);
/* For an evaluation, once the ranks are connected. A fit that is still running may have replaced
 * the checkpoint between two ranks' opening it, so they open it again until they have the same. */
levin_status rank_agree_on_checkpoint(rank_state *self, levin_error *error);

/* setup.c: all that needs no device or other rank. Opens the data, builds the model, restores the
 * progress and plans the memory. */
levin_status rank_set_up(rank_state *self, levin_error *error);
/* Takes the weights and the position from whatever file now has the checkpoint's path. */
levin_status rank_reopen_checkpoint(rank_state *self, levin_error *error);

/* monitors.c: refuses a planned fit whose callback monitors a metric that it will never have. */
levin_status rank_check_monitors(const rank_state *self, levin_error *error);

/* warnings.c: describes the run before it begins. */
void rank_print_summary(const rank_state *self);

/* fit.c and evaluate.c. A signal ends them early, with LEVIN_OK and `stats.signal` set. */
levin_status rank_fit(rank_state *self, levin_error *error);
levin_status rank_evaluate(rank_state *self, int32_t part, levin_error *error);

/* batch.c: runs the micro-batches of one step or, with `scores`, of an evaluation batch, and starts
 * the all-reduce of its statistics. `*samples` is its size over all ranks. */
levin_status rank_run_batch(rank_state *self, loader *from, scoring *scores, int64_t *samples,
                            levin_error *error);
/* Adds the accuracy and the model's own metrics from the statistics that were taken last, as
 * train_NAME, val_NAME or test_NAME. A metric of the model's that is named "acc" replaces the
 * accuracy. */
levin_status rank_add_metrics(const rank_state *self, int32_t part, metrics *sums,
                              levin_error *error);

/* outputs.c. Every rank calls these. */
/* Writes the checkpoints that are due; last.safetensors only `with_last`, because it must hold
 * nothing that a run did only because it was ending. */
levin_status rank_save(rank_state *self, bool with_last, levin_error *error);
levin_status rank_cache_weights(rank_state *self, levin_error *error);

/* folder.c. Every rank calls these, and rank 0 writes. */
levin_status rank_open_folder(rank_state *self, levin_error *error);
/* Rewrites hparams.yaml, once a resumed run has trained with its own options. */
levin_status rank_update_options(rank_state *self, levin_error *error);
/* Records that the command has done its work, for a job that is restarted after it. */
levin_status rank_finish_folder(rank_state *self, levin_error *error);

/* report.c. A rank writes its report to a file, which the caller then reads. The caller describes a
 * plan, or a run that was `delegated` to another program, itself. */
levin_status report_write(rank_state *self, levin_error *error);
levin_status report_read(const rank_state *self, bool delegated, json_t **report, buffer *answer,
                         levin_error *error);

#endif
