UNIT_TESTS += tests/unit/trainer_test
tests_unit_trainer_test_SOURCES = \
	tests/unit/trainer/fields.c \
	tests/unit/trainer/metrics.c tests/unit/trainer/sampler.c tests/unit/trainer/staged_file.c
tests_unit_trainer_test_LDADD = $(UNIT_LIBS)
