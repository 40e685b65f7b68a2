UNIT_TESTS += tests/unit/compiler_test
tests_unit_compiler_test_SOURCES = tests/unit/compiler/arena.c tests/unit/compiler/batching.c \
	tests/unit/compiler/dims.c tests/unit/compiler/rewrites.c tests/unit/compiler/tensor_calls.c \
	tests/unit/compiler/building.c \
	tests/unit/compiler/passes.c tests/unit/compiler/rig.c tests/unit/compiler/rig.h \
	tests/unit/compiler/shorthand.h
tests_unit_compiler_test_LDADD = $(UNIT_LIBS)
