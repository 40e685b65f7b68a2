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
	tests/gpu/standin/graphs.cpp \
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

# Plugins that use the stream themselves.
NATIVE_PLUGINS = tests/gpu/plugins/model_native_code.la tests/gpu/plugins/model_native_op.la \
	tests/gpu/plugins/strategy_native.la
check_LTLIBRARIES += $(NATIVE_PLUGINS)
tests_gpu_plugins_model_native_code_la_SOURCES = tests/gpu/plugins/native_model.c
tests_gpu_plugins_model_native_code_la_CPPFLAGS = $(WITH_CUDA) -DOWN_CODE
tests_gpu_plugins_model_native_code_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere
tests_gpu_plugins_model_native_code_la_LIBADD = $(NVIDIA_LIBS)
tests_gpu_plugins_model_native_op_la_SOURCES = tests/gpu/plugins/native_model.c
tests_gpu_plugins_model_native_op_la_CPPFLAGS = $(WITH_CUDA)
tests_gpu_plugins_model_native_op_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere
tests_gpu_plugins_model_native_op_la_LIBADD = $(NVIDIA_LIBS)
tests_gpu_plugins_strategy_native_la_SOURCES = tests/gpu/plugins/native_strategy.c
tests_gpu_plugins_strategy_native_la_CPPFLAGS = $(WITH_CUDA)
tests_gpu_plugins_strategy_native_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere
tests_gpu_plugins_strategy_native_la_LIBADD = $(ENGINE_LIBS) $(NVIDIA_LIBS)

gpu-tests: $(NATIVE_PLUGINS) tests/integration/models/model_contrastive.la \
	tests/integration/models/model_normed.la tests/integration/models/model_tagger.la \
	tests/integration/trainer/callback_meddler.la \
	tests/integration/trainer/callback_prediction_reader.la
gpu-tests: tests/gpu/standin.la tests/ops/runner tests/cluster/caller tests/ops/model_script.la
endif

.PHONY: gpu-tests
