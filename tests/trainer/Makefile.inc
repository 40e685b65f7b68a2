check_LTLIBRARIES += tests/trainer/callback_meddler.la
tests_trainer_callback_meddler_la_SOURCES = tests/trainer/meddler.c
tests_trainer_callback_meddler_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

UNIT_TESTS += tests/unit/trainer_test
tests_unit_trainer_test_SOURCES = \
	tests/unit/trainer/metrics.c tests/unit/trainer/sampler.c tests/unit/trainer/staged_file.c
tests_unit_trainer_test_LDADD = $(UNIT_LIBS)

EXTRA_DIST += tests/fixtures
