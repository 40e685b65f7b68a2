DATA_MODULE_FILES = \
	core/data/data_module.c core/data/data_module.h \
	core/data/data_plugins.c \
	core/data/loader.c core/data/loader.h \
	core/data/sampler.c core/data/sampler.h
