UNIT_TESTS += tests/unit/launch_test
tests_unit_launch_test_SOURCES = tests/unit/launch/parsers.c tests/unit/launch/placement.c \
	tests/unit/launch/rank_table.c environments/slurm/lists.c plugins/stores/tcp/frames.c
# Flags of its own give the two plugin files objects of their own.
tests_unit_launch_test_CPPFLAGS = $(AM_CPPFLAGS)
tests_unit_launch_test_LDADD = $(UNIT_LIBS)
