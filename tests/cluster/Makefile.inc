EXTRA_DIST += tests/cluster/slurm-sandbox tests/cluster/test_lsf.py tests/cluster/test_mpirun.py \
	tests/cluster/test_pods.py tests/cluster/test_slurm.py tests/cluster/test_torchrun.py

check_LTLIBRARIES += tests/cluster/callback_trouble.la
tests_cluster_callback_trouble_la_SOURCES = tests/cluster/trouble.c
tests_cluster_callback_trouble_la_LDFLAGS = $(AS_PLUGIN) -rpath $(plugindir)

check_PROGRAMS += tests/cluster/caller
tests_cluster_caller_SOURCES = tests/cluster/caller.c
tests_cluster_caller_LDADD = core/libcore.la

UNIT_TESTS += tests/unit/launch_test
tests_unit_launch_test_SOURCES = tests/unit/launch/parsers.c tests/unit/launch/placement.c \
	tests/unit/launch/verdicts.c environments/slurm/lists.c plugins/stores/tcp/frames.c
# Flags of its own give the two plugin files objects of their own.
tests_unit_launch_test_CPPFLAGS = $(AM_CPPFLAGS)
tests_unit_launch_test_LDADD = $(UNIT_LIBS)

EXTRA_PROGRAMS += tests/bench/rendezvous
CLEANFILES += tests/bench/rendezvous
tests_bench_rendezvous_SOURCES = tests/bench/rendezvous.c
tests_bench_rendezvous_LDADD = core/libcore.la
