UNIT_TESTS += tests/unit/engine_test
tests_unit_engine_test_SOURCES = tests/unit/strategies/engine.c \
	tests/unit/strategies/network.c tests/unit/strategies/network.h
tests_unit_engine_test_LDADD = $(ENGINE_LIBS) $(CRITERION_LIBS)
