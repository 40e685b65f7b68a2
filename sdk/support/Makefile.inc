noinst_LTLIBRARIES += sdk/support/libsupport.la
sdk_support_libsupport_la_SOURCES = \
	sdk/support/buffer.c sdk/support/buffer.h \
	sdk/support/cells.c sdk/support/cells.h \
	sdk/support/cgroup.c sdk/support/cgroup.h \
	sdk/support/clock.h \
	sdk/support/formats.c sdk/support/formats.h \
	sdk/support/comma_list.h sdk/support/plural.h \
	sdk/support/integers.h sdk/support/shape.h \
	sdk/support/sockets.c sdk/support/sockets.h \
	sdk/support/stream.c sdk/support/stream.h \
	sdk/support/table.c sdk/support/table.h \
	sdk/support/threads.h \
	sdk/support/elements.c sdk/support/elements.h \
	sdk/support/files.c sdk/support/files.h

# Libtool links all of a convenience library, so what needs Jansson is one of its own. It goes
# beside $(SUPPORT_LIBS).
SAFETENSORS_LIBS = sdk/support/libsafetensors.la
noinst_LTLIBRARIES += sdk/support/libsafetensors.la
sdk_support_libsafetensors_la_SOURCES = sdk/support/safetensors.c sdk/support/safetensors.h \
	sdk/support/model_folder.c sdk/support/model_folder.h
sdk_support_libsafetensors_la_LIBADD = -ljansson
