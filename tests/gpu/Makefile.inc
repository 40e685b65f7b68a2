EXTRA_DIST += tests/gpu/run tests/gpu/pack

if HAVE_CUDA
# -rpath makes libtool link a shared object, though it is never installed.
check_LTLIBRARIES += tests/gpu/standin.la
tests_gpu_standin_la_SOURCES = \
	tests/gpu/standin/cublas.cpp \
	tests/gpu/standin/cudnn.cpp \
	tests/gpu/standin/cudnn_descriptors.h \
	tests/gpu/standin/cudnn_operations.cpp \
	tests/gpu/standin/generated.cpp \
	tests/gpu/standin/generated.h \
	tests/gpu/standin/hardware.h \
	tests/gpu/standin/kernel_traffic.cpp \
	tests/gpu/standin/kernels.cpp \
	tests/gpu/standin/machine.cpp \
	tests/gpu/standin/nccl.cpp \
	tests/gpu/standin/nvml.cpp \
	tests/gpu/standin/standin.h \
	tests/gpu/standin/streams.cpp \
	tests/gpu/standin/threads.cpp \
	tests/gpu/standin/threads.h \
	tests/gpu/standin/traffic.cpp \
	tests/gpu/standin/traffic.h
tests_gpu_standin_la_CPPFLAGS = $(WITH_CUDA)
# A GPU faults on a misaligned access, which the host would let pass. Trapping needs no runtime.
tests_gpu_standin_la_CXXFLAGS = $(AM_CXXFLAGS) -fno-strict-aliasing -fsanitize=alignment \
	-fsanitize-undefined-trap-on-error
tests_gpu_standin_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

check_LTLIBRARIES += tests/gpu/real_libraries.la
tests_gpu_real_libraries_la_SOURCES = tests/gpu/real_libraries.c
tests_gpu_real_libraries_la_CPPFLAGS = $(WITH_CUDA)
tests_gpu_real_libraries_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere
tests_gpu_real_libraries_la_LIBADD = -ldl

check_PROGRAMS += tests/gpu/misuse
tests_gpu_misuse_SOURCES = tests/gpu/misuse.c
tests_gpu_misuse_CPPFLAGS = $(WITH_CUDA)
tests_gpu_misuse_LDADD = $(NVIDIA_LIBS)

gpu-tests: tests/gpu/standin.la tests/ops/runner tests/cluster/caller tests/ops/model_script.la
endif

.PHONY: gpu-tests
