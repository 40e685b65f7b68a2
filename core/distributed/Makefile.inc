DISTRIBUTED_FILES = \
	core/distributed/process_group.c core/distributed/process_group.h \
	core/distributed/peers.c core/distributed/peers.h \
	core/distributed/queue.c core/distributed/queue.h \
	core/distributed/hierarchical.c core/distributed/hierarchical.h
