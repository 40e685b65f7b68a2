
plugin_LTLIBRARIES += plugins/store_horovod.la
plugins_store_horovod_la_SOURCES = plugins/stores/horovod/horovod.c
plugins_store_horovod_la_LDFLAGS = $(AS_PLUGIN)
plugins_store_horovod_la_LIBADD = $(ENVIRONMENT_LIBS)
