GRAPH_FILES = core/graph/network.h
