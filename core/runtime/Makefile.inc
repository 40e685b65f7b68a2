RUNTIME_FILES = \
	core/runtime/device.c core/runtime/device.h \
	core/runtime/network.h \
	core/runtime/step_stats.c core/runtime/step_stats.h
