GROUP_FILES = \
	core/launch/group/group.c core/launch/group/group.h \
	core/launch/group/queue.c core/launch/group/queue.h \
	core/launch/group/tiers.c core/launch/group/tiers.h
