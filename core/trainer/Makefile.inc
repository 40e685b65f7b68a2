TRAINER_FILES = core/trainer/schedule.c core/trainer/schedule.h
