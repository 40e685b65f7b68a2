TRAINER_FILES = core/trainer/schedule.h
