LAUNCH_FILES = \
	core/launch/brood.c core/launch/brood.h \
	core/launch/channel.c core/launch/channel.h \
	core/launch/children.c core/launch/children.h \
	core/launch/hub.c core/launch/hub.h \
	core/launch/job.c core/launch/job.h \
	core/launch/layout.c core/launch/layout.h \
	core/launch/lineage.c core/launch/lineage.h \
	core/launch/machine.c core/launch/machine.h \
	core/launch/meeting.c core/launch/meeting.h \
	core/launch/member.c core/launch/member.h \
	core/launch/peers.c core/launch/peers.h \
	core/launch/roster.c core/launch/roster.h \
	core/launch/shares.c core/launch/shares.h \
	core/launch/signals.c core/launch/signals.h
