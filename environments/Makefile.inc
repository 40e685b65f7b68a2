noinst_LTLIBRARIES += environments/support/libvariables.la
environments_support_libvariables_la_SOURCES = \
	environments/support/variables.c environments/support/variables.h
ENVIRONMENT_LIBS = environments/support/libvariables.la $(SUPPORT_LIBS)

plugin_LTLIBRARIES += plugins/environment_local.la
plugins_environment_local_la_SOURCES = environments/local/local.c
plugins_environment_local_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_local_la_LIBADD = $(ENVIRONMENT_LIBS)

plugin_LTLIBRARIES += plugins/environment_horovod.la
plugins_environment_horovod_la_SOURCES = environments/horovod/horovod.c
plugins_environment_horovod_la_LDFLAGS = $(AS_PLUGIN)
plugins_environment_horovod_la_LIBADD = $(ENVIRONMENT_LIBS)
