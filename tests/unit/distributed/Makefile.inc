# The tests' stand-in for a job takes the place of the core's own at link time.
GROUP_TEST_FILES = tests/unit/distributed/check.c \
	tests/unit/distributed/rank.c tests/unit/distributed/rank.h
UNIT_TESTS += tests/unit/group_test
tests_unit_group_test_SOURCES = tests/unit/distributed/process_group.c $(GROUP_TEST_FILES)
tests_unit_group_test_LDADD = $(UNIT_LIBS)

if HAVE_MPI
check_PROGRAMS += tests/unit/under_mpi_test
tests_unit_under_mpi_test_SOURCES = tests/unit/distributed/under_mpi.c $(GROUP_TEST_FILES)
tests_unit_under_mpi_test_LDADD = core/libcore.la
endif
