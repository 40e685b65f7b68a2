EXTRA_DIST += tests/cluster/slurm-sandbox

check_LTLIBRARIES += tests/cluster/callback_trouble.la
tests_cluster_callback_trouble_la_SOURCES = tests/cluster/trouble.c
tests_cluster_callback_trouble_la_LDFLAGS = $(AS_PLUGIN) -rpath $(plugindir)

check_PROGRAMS += tests/cluster/caller
tests_cluster_caller_SOURCES = tests/cluster/caller.c
tests_cluster_caller_LDADD = core/libcore.la
