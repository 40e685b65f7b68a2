CPU_HARNESS = tests/unit/cpu/harness.c tests/unit/cpu/harness.h
UNIT_TESTS += tests/unit/cpu_test
tests_unit_cpu_test_SOURCES = \
	$(CPU_HARNESS) \
	plugins/accelerators/cpu/memory.c \
	plugins/accelerators/cpu/workers.c \
	tests/unit/cpu/operations.c \
	tests/unit/cpu/plugin.c \
	tests/unit/cpu/reference.c \
	tests/unit/cpu/reference.h \
	tests/unit/cpu/trial.c \
	tests/unit/cpu/trial.h \
	tests/unit/cpu/vectors.c \
	tests/unit/cpu/workers.c
tests_unit_cpu_test_LDADD = $(CRITERION_LIBS) $(SUPPORT_LIBS) -ldl
