plugin_LTLIBRARIES += plugins/logger_csv.la
plugins_logger_csv_la_SOURCES = plugins/loggers/csv/csv.c
plugins_logger_csv_la_LDFLAGS = $(AS_PLUGIN)
plugins_logger_csv_la_LIBADD = $(SUPPORT_LIBS)

plugin_LTLIBRARIES += plugins/logger_tensorboard.la
plugins_logger_tensorboard_la_SOURCES = plugins/loggers/tensorboard/tensorboard.c
plugins_logger_tensorboard_la_LDFLAGS = $(AS_PLUGIN)
plugins_logger_tensorboard_la_LIBADD = $(SUPPORT_LIBS)

if HAVE_LIBCURL
plugin_LTLIBRARIES += plugins/logger_mlflow.la
endif
plugins_logger_mlflow_la_SOURCES = \
	plugins/loggers/mlflow/mlflow.c \
	plugins/loggers/mlflow/rest.c plugins/loggers/mlflow/rest.h \
	plugins/loggers/mlflow/sender.c plugins/loggers/mlflow/sender.h \
	plugins/loggers/mlflow/tracked_run.c plugins/loggers/mlflow/tracked_run.h
plugins_logger_mlflow_la_LDFLAGS = $(AS_PLUGIN)
plugins_logger_mlflow_la_LIBADD = $(SUPPORT_LIBS) -lcurl -ljansson -lm
