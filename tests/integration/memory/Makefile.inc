check_PROGRAMS += tests/integration/memory/failing_fit
tests_integration_memory_failing_fit_SOURCES = tests/integration/memory/failing_fit.c
tests_integration_memory_failing_fit_LDADD = core/libcore.la
