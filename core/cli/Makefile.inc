include core/cli/check_plugin/Makefile.inc

# The core is linked in, so the command needs no library path wherever it is installed.
bin_PROGRAMS += bin/levin
bin_levin_SOURCES = core/cli/cli.h core/cli/main.c core/cli/report.c core/cli/runs.c \
	core/cli/scaffold.c $(CHECK_PLUGIN_FILES)
bin_levin_LDADD = core/libcore.la
EXTRA_bin_levin_DEPENDENCIES = lib/levin/plugins

# The templates are built in, as {"FILE", "TEXT"} pairs, so the command needs no data files.
core/cli/scaffold.$(OBJEXT): build-aux/templates.h
CLEANFILES += build-aux/templates.h
build-aux/templates.h: $(TEMPLATE_FILES)
	$(AM_V_GEN)for file in $^; do \
	  echo "{\"$${file##*/}\","; \
	  sed -e 's/[\\"?]/\\&/g' -e 's/.*/"&\\n"/' "$$file"; \
	  echo '},'; \
	done >$@
