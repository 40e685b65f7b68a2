plugin_LTLIBRARIES += plugins/callback_progress_bar.la
plugins_callback_progress_bar_la_SOURCES = plugins/callbacks/progress_bar/progress_bar.c
plugins_callback_progress_bar_la_LDFLAGS = $(AS_PLUGIN)
plugins_callback_progress_bar_la_LIBADD = -lm
