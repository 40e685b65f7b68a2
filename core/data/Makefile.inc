DATA_MODULE_FILES = \
	core/data/batch_sizes.c \
	core/data/data_module.c core/data/data_module.h \
	core/data/data_plugins.c \
	core/data/fields.c core/data/fields.h \
	core/data/labels.c core/data/labels.h \
	core/data/loader.c core/data/loader.h \
	core/data/npy_header.h \
	core/data/sampler.c core/data/sampler.h \
	core/data/stratify.c core/data/stratify.h \
	core/data/tokenize.c core/data/tokenize.h \
	core/data/tokenizer.c core/data/tokenizer.h
