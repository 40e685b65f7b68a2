OPS_SCRIPT = tests/ops/script.c tests/ops/script.h

# Libtool makes a shared object only of a library that has somewhere to be installed.
check_LTLIBRARIES += tests/ops/model_script.la
tests_ops_model_script_la_SOURCES = tests/ops/model.c $(OPS_SCRIPT)
tests_ops_model_script_la_CFLAGS = $(AM_CFLAGS)
tests_ops_model_script_la_LDFLAGS = $(AS_PLUGIN) -rpath $(plugindir)
tests_ops_model_script_la_LIBADD = -ljansson -lm

check_PROGRAMS += tests/ops/runner
tests_ops_runner_SOURCES = tests/ops/checked.c tests/ops/checked.h tests/ops/instruction.c \
	tests/ops/instruction.h tests/ops/runner.c $(OPS_SCRIPT) $(CPU_HARNESS)
tests_ops_runner_LDADD = core/libcore.la -ldl -lm

EXTRA_DIST += tests/ops/avx512.h
