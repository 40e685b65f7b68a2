CHECKPOINT_FILES = \
	core/checkpoint/adapter.c core/checkpoint/adapter.h \
	core/checkpoint/checkpoint.h \
	core/checkpoint/export.c \
	core/checkpoint/hub.c core/checkpoint/hub.h \
	core/checkpoint/load.c \
	core/checkpoint/metadata.c core/checkpoint/metadata.h \
	core/checkpoint/policy.h \
	core/checkpoint/resume.c core/checkpoint/resume.h \
	core/checkpoint/run_best.c core/checkpoint/run_best.h \
	core/checkpoint/run_folder.c core/checkpoint/run_folder.h \
	core/checkpoint/run_inherit.c \
	core/checkpoint/run_list.c core/checkpoint/run_list.h \
	core/checkpoint/run_record.c core/checkpoint/run_record.h \
	core/checkpoint/run_search.c core/checkpoint/run_search.h \
	core/checkpoint/schema.c core/checkpoint/schema.h \
	core/checkpoint/tensors.h \
	core/checkpoint/verify.c \
	core/checkpoint/weight_cache.c core/checkpoint/weight_cache.h \
	core/checkpoint/write.c
