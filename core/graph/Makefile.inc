GRAPH_FILES = core/graph/actions.c \
	core/graph/arena.c core/graph/arena.h core/graph/build.c core/graph/initialise.c \
	core/graph/lower.c core/graph/network.c core/graph/network.h core/graph/nodes.h \
	core/graph/program.h core/graph/run.c core/graph/shapes.c \
	core/graph/state.h

UNIT_TESTS += tests/unit/graph_test
tests_unit_graph_test_SOURCES = tests/unit/graph/arena.c tests/unit/graph/building.c \
	tests/unit/graph/passes.c tests/unit/graph/rig.c tests/unit/graph/rig.h
tests_unit_graph_test_LDADD = $(UNIT_LIBS)

# Libtool makes a shared object only of a library that has somewhere to be installed.
check_LTLIBRARIES += tests/graph/model_script.la
tests_graph_model_script_la_SOURCES = tests/graph/script.c
tests_graph_model_script_la_LDFLAGS = $(AS_PLUGIN) -rpath $(plugindir)
tests_graph_model_script_la_LIBADD = -ljansson -lm
