# The core is linked in, so the command needs no library path wherever it is installed.
bin_PROGRAMS += bin/levin
bin_levin_SOURCES = core/cli/cli.h core/cli/main.c core/cli/report.c
bin_levin_LDADD = core/libcore.la
EXTRA_bin_levin_DEPENDENCIES = lib/levin/plugins
