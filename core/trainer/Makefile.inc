TRAINER_FILES = \
	core/trainer/agreement.c \
	core/trainer/averaged_weights.c core/trainer/averaged_weights.h \
	core/trainer/batch.c \
	core/trainer/evaluate.c \
	core/trainer/fit.c \
	core/trainer/folder.c \
	core/trainer/load_watch.c core/trainer/load_watch.h \
	core/trainer/loss_options.c core/trainer/loss_options.h \
	core/trainer/metric_log.c core/trainer/metric_log.h \
	core/trainer/metrics.c core/trainer/metrics.h \
	core/trainer/model.c core/trainer/model.h \
	core/trainer/model_classes.c core/trainer/model_classes.h \
	core/trainer/model_plugin.c \
	core/trainer/monitors.c \
	core/trainer/named_tensors.c core/trainer/named_tensors.h \
	core/trainer/optimizer_step.c core/trainer/optimizer_step.h \
	core/trainer/outputs.c \
	core/trainer/param_groups.c core/trainer/param_groups.h \
	core/trainer/plugin_set.c core/trainer/plugin_set.h \
	core/trainer/rank_main.c \
	core/trainer/rank_state.c core/trainer/rank_state.h \
	core/trainer/report.c \
	core/trainer/run.c core/trainer/run.h \
	core/trainer/run_length.c core/trainer/run_length.h \
	core/trainer/schedule.c core/trainer/schedule.h \
	core/trainer/scoring.c core/trainer/scoring.h \
	core/trainer/selection.c core/trainer/selection.h \
	core/trainer/setup.c \
	core/trainer/stages.h \
	core/trainer/tally.c core/trainer/tally.h \
	core/trainer/tally_metrics.c core/trainer/tally_metrics.h \
	core/trainer/trainer.c \
	core/trainer/warnings.c
