RUNTIME_FILES = \
	core/runtime/device.c core/runtime/device.h core/runtime/executor.c core/runtime/executor.h \
	core/runtime/groups.c core/runtime/initialise.c core/runtime/network.c \
	core/runtime/network.h core/runtime/run.c core/runtime/state.h core/runtime/step_stats.c \
	core/runtime/step_stats.h core/runtime/vector_sum.c core/runtime/vector_sum.h
