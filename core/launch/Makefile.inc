LAUNCH_FILES = core/launch/job.h core/launch/layout.h core/launch/signals.h
