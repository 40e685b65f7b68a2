UNIT_TESTS += tests/unit/gpu_stats_test
tests_unit_gpu_stats_test_SOURCES = tests/unit/gpu/columns.c
tests_unit_gpu_stats_test_LDADD = $(CRITERION_LIBS)
