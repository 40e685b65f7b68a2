plugin_LTLIBRARIES += plugins/schedule_constant.la
plugins_schedule_constant_la_SOURCES = plugins/schedules/constant/constant.c
plugins_schedule_constant_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/schedule_cosine.la
plugins_schedule_cosine_la_SOURCES = plugins/schedules/cosine/cosine.c plugins/schedules/common/decay.h
plugins_schedule_cosine_la_LDFLAGS = $(AS_PLUGIN)
plugins_schedule_cosine_la_LIBADD = -lm

plugin_LTLIBRARIES += plugins/schedule_linear.la
plugins_schedule_linear_la_SOURCES = plugins/schedules/linear/linear.c plugins/schedules/common/decay.h
plugins_schedule_linear_la_LDFLAGS = $(AS_PLUGIN)

plugin_LTLIBRARIES += plugins/schedule_one_cycle.la
plugins_schedule_one_cycle_la_SOURCES = plugins/schedules/one_cycle/one_cycle.c
plugins_schedule_one_cycle_la_LDFLAGS = $(AS_PLUGIN)
plugins_schedule_one_cycle_la_LIBADD = -lm

plugin_LTLIBRARIES += plugins/schedule_plateau.la
plugins_schedule_plateau_la_SOURCES = plugins/schedules/plateau/plateau.c
plugins_schedule_plateau_la_LDFLAGS = $(AS_PLUGIN)
plugins_schedule_plateau_la_LIBADD = plugins/common/libmonitor.la -lm

plugin_LTLIBRARIES += plugins/schedule_step.la
plugins_schedule_step_la_SOURCES = plugins/schedules/step/step.c plugins/schedules/common/decay.h
plugins_schedule_step_la_LDFLAGS = $(AS_PLUGIN)
plugins_schedule_step_la_LIBADD = -lm
