# The core is linked in, so the command needs no library path wherever it is installed.
bin_PROGRAMS += bin/levin
bin_levin_SOURCES = core/cli/cli.h core/cli/main.c core/cli/report.c core/cli/scaffold.c \
	core/cli/check/accelerator.c core/cli/check/bench.c core/cli/check/check.h \
	core/cli/check/child.c core/cli/check/collective.c core/cli/check/common.c \
	core/cli/check/data.c core/cli/check/environment.c core/cli/check/main.c \
	core/cli/check/model.c core/cli/check/observers.c core/cli/check/optimizer.c \
	core/cli/check/runs.c core/cli/check/store.c core/cli/check/strategy.c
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
