plugin_LTLIBRARIES += plugins/logger_csv.la
plugins_logger_csv_la_SOURCES = plugins/loggers/csv/csv.c
plugins_logger_csv_la_LDFLAGS = $(AS_PLUGIN)
plugins_logger_csv_la_LIBADD = $(SUPPORT_LIBS)
