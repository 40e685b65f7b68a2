# Libtool makes a shared object only of a library that has somewhere to be installed.
check_LTLIBRARIES += tests/ops/model_script.la
tests_ops_model_script_la_SOURCES = tests/ops/script.c
tests_ops_model_script_la_LDFLAGS = $(AS_PLUGIN) -rpath $(plugindir)
tests_ops_model_script_la_LIBADD = -ljansson -lm
