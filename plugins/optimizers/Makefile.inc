noinst_LTLIBRARIES += plugins/optimizers/libcommon.la
plugins_optimizers_libcommon_la_SOURCES = plugins/optimizers/common/optimizer.c plugins/optimizers/common/optimizer.h

plugin_LTLIBRARIES += plugins/optimizer_adam.la
plugins_optimizer_adam_la_SOURCES = plugins/optimizers/adam/adam.c
plugins_optimizer_adam_la_LDFLAGS = $(AS_PLUGIN)
plugins_optimizer_adam_la_LIBADD = plugins/optimizers/libcommon.la

plugin_LTLIBRARIES += plugins/optimizer_adamw.la
plugins_optimizer_adamw_la_SOURCES = plugins/optimizers/adamw/adamw.c
plugins_optimizer_adamw_la_LDFLAGS = $(AS_PLUGIN)
plugins_optimizer_adamw_la_LIBADD = plugins/optimizers/libcommon.la

plugin_LTLIBRARIES += plugins/optimizer_sgd.la
plugins_optimizer_sgd_la_SOURCES = plugins/optimizers/sgd/sgd.c
plugins_optimizer_sgd_la_LDFLAGS = $(AS_PLUGIN)
plugins_optimizer_sgd_la_LIBADD = plugins/optimizers/libcommon.la
