plugin_LTLIBRARIES += plugins/strategy_ddp_ray.la
plugins_strategy_ddp_ray_la_SOURCES = plugins/strategies/ddp_ray/ddp_ray.c
plugins_strategy_ddp_ray_la_LDFLAGS = $(AS_PLUGIN)
plugins_strategy_ddp_ray_la_LIBADD = $(ENGINE_LIBS) $(SUPPORT_LIBS) -ldl

# The plugin looks for its driver one folder up, in the build tree as in the installed one.
raydriverdir = $(libdir)/levin
nodist_raydriver_DATA = plugins/levin_ray.py
plugins/levin_ray.py: plugins/strategies/ddp_ray/levin_ray.py
	$(AM_V_GEN)$(MKDIR_P) plugins && cat $(srcdir)/plugins/strategies/ddp_ray/levin_ray.py >$@
EXTRA_DIST += plugins/strategies/ddp_ray/levin_ray.py
CLEANFILES += plugins/levin_ray.py
