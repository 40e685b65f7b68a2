GROUP_FILES = core/launch/group/group.h
