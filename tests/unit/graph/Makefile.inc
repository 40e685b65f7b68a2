UNIT_TESTS += tests/unit/graph_test
tests_unit_graph_test_SOURCES = tests/unit/graph/arena.c tests/unit/graph/building.c \
	tests/unit/graph/passes.c tests/unit/graph/rig.c tests/unit/graph/rig.h
tests_unit_graph_test_LDADD = $(UNIT_LIBS)
