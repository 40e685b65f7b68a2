plugin_LTLIBRARIES += plugins/callback_progress_bar.la
plugins_callback_progress_bar_la_SOURCES = plugins/callbacks/progress_bar/progress_bar.c
plugins_callback_progress_bar_la_LDFLAGS = $(AS_PLUGIN)
plugins_callback_progress_bar_la_LIBADD = -lm

plugin_LTLIBRARIES += plugins/callback_model_checkpoint.la
plugins_callback_model_checkpoint_la_SOURCES = plugins/callbacks/model_checkpoint/model_checkpoint.c \
	plugins/callbacks/model_checkpoint/top_k.c plugins/callbacks/model_checkpoint/top_k.h
plugins_callback_model_checkpoint_la_LDFLAGS = $(AS_PLUGIN)
plugins_callback_model_checkpoint_la_LIBADD = plugins/common/libmonitor.la $(SUPPORT_LIBS) -ljansson

plugin_LTLIBRARIES += plugins/callback_early_stopping.la
plugins_callback_early_stopping_la_SOURCES = plugins/callbacks/early_stopping/early_stopping.c
plugins_callback_early_stopping_la_LDFLAGS = $(AS_PLUGIN)
plugins_callback_early_stopping_la_LIBADD = plugins/common/libmonitor.la

plugin_LTLIBRARIES += plugins/callback_ema.la
plugins_callback_ema_la_SOURCES = plugins/callbacks/ema/ema.c
plugins_callback_ema_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/callback_grad_norm.la
plugins_callback_grad_norm_la_SOURCES = plugins/callbacks/grad_norm/grad_norm.c
plugins_callback_grad_norm_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/callback_lr_monitor.la
plugins_callback_lr_monitor_la_SOURCES = plugins/callbacks/lr_monitor/lr_monitor.c
plugins_callback_lr_monitor_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/callback_throughput.la
plugins_callback_throughput_la_SOURCES = plugins/callbacks/throughput/throughput.c
plugins_callback_throughput_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/callback_model_summary.la
plugins_callback_model_summary_la_SOURCES = plugins/callbacks/model_summary/model_summary.c
plugins_callback_model_summary_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/callback_profiler.la
plugins_callback_profiler_la_SOURCES = plugins/callbacks/profiler/profiler.c \
	plugins/callbacks/profiler/timeline.c plugins/callbacks/profiler/timeline.h
plugins_callback_profiler_la_LDFLAGS = $(AS_PLUGIN)
plugins_callback_profiler_la_LIBADD = $(SUPPORT_LIBS) -ljansson
