CHECKPOINT_FILES = \
	core/checkpoint/checkpoint.h \
	core/checkpoint/load.c core/checkpoint/verify.c core/checkpoint/write.c \
	core/checkpoint/runs.h core/checkpoint/runs_claim.c core/checkpoint/runs_find.c
