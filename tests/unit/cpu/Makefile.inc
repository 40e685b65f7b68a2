CPU_HARNESS = tests/unit/cpu/harness.c tests/unit/cpu/harness.h
UNIT_TESTS += tests/unit/cpu_test
tests_unit_cpu_test_SOURCES = \
	$(CPU_HARNESS) \
	plugins/accelerators/cpu/memory.c \
	plugins/accelerators/cpu/workers.c \
	tests/unit/cpu/plugin.c \
	tests/unit/cpu/workers.c
tests_unit_cpu_test_LDADD = $(CRITERION_LIBS) $(SUPPORT_LIBS) -ldl
