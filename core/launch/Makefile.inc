LAUNCH_FILES = \
	core/launch/crash.c core/launch/crash.h \
	core/launch/job.c core/launch/job.h \
	core/launch/machine.c core/launch/machine.h \
	core/launch/other_tasks.c core/launch/other_tasks.h \
	core/launch/placement.c core/launch/placement.h \
	core/launch/rank_zero.c core/launch/rank_zero.h \
	core/launch/shared_memory.c core/launch/shared_memory.h \
	core/launch/signals.c core/launch/signals.h \
	core/launch/rendezvous/coordinator.c core/launch/rendezvous/coordinator.h \
	core/launch/rendezvous/protocol.c core/launch/rendezvous/protocol.h \
	core/launch/rendezvous/rank_client.c core/launch/rendezvous/rank_client.h \
	core/launch/rendezvous/rank_table.c core/launch/rendezvous/rank_table.h \
	core/launch/rendezvous/rendezvous.c core/launch/rendezvous/rendezvous.h \
	core/launch/spawn/parent.c core/launch/spawn/parent.h \
	core/launch/spawn/process.c core/launch/spawn/process.h \
	core/launch/spawn/workers.c core/launch/spawn/workers.h
