GRAPH_FILES = core/graph/actions.c \
	core/graph/arena.c core/graph/arena.h core/graph/build.c core/graph/initialise.c \
	core/graph/lower.c core/graph/network.c core/compiler/model.h core/graph/nodes.h \
	core/graph/program.h core/graph/run.c core/graph/shapes.c \
	core/graph/state.h
