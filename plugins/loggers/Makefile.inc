plugin_LTLIBRARIES += plugins/logger_csv.la
plugins_logger_csv_la_SOURCES = plugins/loggers/csv/csv.c
plugins_logger_csv_la_LDFLAGS = $(AS_PLUGIN)
plugins_logger_csv_la_LIBADD = $(SUPPORT_LIBS)

plugin_LTLIBRARIES += plugins/logger_tensorboard.la
plugins_logger_tensorboard_la_SOURCES = plugins/loggers/tensorboard/tensorboard.c
plugins_logger_tensorboard_la_LDFLAGS = $(AS_PLUGIN)
plugins_logger_tensorboard_la_LIBADD = $(SUPPORT_LIBS)
