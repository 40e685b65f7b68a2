DATA_MODULE_FILES = \
	core/data/batch_sizes.c \
	core/data/data_module.c core/data/data_module.h \
	core/data/data_plugins.c \
	core/data/fields.c core/data/fields.h \
	core/data/loader.c core/data/loader.h \
	core/data/sampler.c core/data/sampler.h
