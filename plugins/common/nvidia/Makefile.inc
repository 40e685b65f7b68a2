if HAVE_CUDA
WITH_CUDA = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)

noinst_LTLIBRARIES += plugins/common/nvidia/libnvidia.la
plugins_common_nvidia_libnvidia_la_SOURCES = \
	plugins/common/nvidia/driver.c \
	plugins/common/nvidia/driver.h \
	plugins/common/nvidia/functions.h \
	plugins/common/nvidia/library.c \
	plugins/common/nvidia/library.h \
	plugins/common/nvidia/nvml.c \
	plugins/common/nvidia/nvml.h \
	plugins/common/nvidia/periodic.c \
	plugins/common/nvidia/periodic.h
plugins_common_nvidia_libnvidia_la_CPPFLAGS = $(WITH_CUDA)
NVIDIA_LIBS = plugins/common/nvidia/libnvidia.la -ldl -lm

noinst_PROGRAMS += plugins/common/nvidia/link_check
plugins_common_nvidia_link_check_SOURCES = plugins/common/nvidia/link_check.c
plugins_common_nvidia_link_check_CPPFLAGS = $(WITH_CUDA)
plugins_common_nvidia_link_check_LDFLAGS = $(CUDA_LDFLAGS) -Wl,--allow-shlib-undefined
plugins_common_nvidia_link_check_LDADD = -lcuda -lcublasLt -lcudnn -lnvrtc -lnccl
endif
