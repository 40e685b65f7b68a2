noinst_LTLIBRARIES += sdk/support/libsupport.la
sdk_support_libsupport_la_SOURCES = \
	sdk/support/buffer.c sdk/support/buffer.h \
	sdk/support/clock.h \
	sdk/support/files.c sdk/support/files.h \
	sdk/support/safetensors.h
