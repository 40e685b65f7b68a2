CUDA_KERNELS = \
	plugins/accelerators/cuda/kernels/arguments.h \
	plugins/accelerators/cuda/kernels/common.cuh \
	plugins/accelerators/cuda/kernels/flash.cuh \
	plugins/accelerators/cuda/kernels/hardware.cuh \
	plugins/accelerators/cuda/kernels/kernels.cu \
	plugins/accelerators/cuda/kernels/pointwise.cuh \
	plugins/accelerators/cuda/kernels/pool.cuh \
	plugins/accelerators/cuda/kernels/rows.cuh \
	plugins/accelerators/cuda/kernels/training.cuh
EXTRA_DIST += $(CUDA_KERNELS)

if HAVE_CUDA
# The kernels become data, which the driver loads. So no plugin links the CUDA or the C++ runtime.
CUDA_IMAGE = plugins/accelerators/cuda/image
CLEANFILES += $(CUDA_IMAGE).flags $(CUDA_IMAGE).fatbin $(CUDA_IMAGE).c
# Rewritten only when they change, so that configuring for other cards compiles the kernels again.
$(CUDA_IMAGE).flags: Makefile
	$(AM_V_at)$(MKDIR_P) plugins/accelerators/cuda && echo '$(NVCC) $(CUDA_GENCODE) $(NVCCFLAGS)' >$@.new && \
	if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
$(CUDA_IMAGE).fatbin: $(CUDA_KERNELS) sdk/include/levin/operation.h sdk/include/levin/random.h \
		$(CUDA_IMAGE).flags
	$(AM_V_GEN)$(NVCC) -fatbin -std=c++17 $(CUDA_GENCODE) $(NVCCFLAGS) -I$(srcdir)/sdk/include \
	  $(srcdir)/plugins/accelerators/cuda/kernels/kernels.cu -o $@
$(CUDA_IMAGE).c: $(CUDA_IMAGE).fatbin
	$(AM_V_GEN)$(BIN2C) --const --type longlong --name cuda_kernel_image $(CUDA_IMAGE).fatbin >$@.new && \
	mv $@.new $@

plugin_LTLIBRARIES += plugins/accelerator_cuda.la
plugins_accelerator_cuda_la_SOURCES = \
	plugins/accelerators/cuda/attention.c \
	plugins/accelerators/cuda/convolution.c \
	plugins/accelerators/cuda/device_count.c \
	plugins/accelerators/cuda/cuda.c \
	plugins/accelerators/cuda/gpu.h \
	plugins/accelerators/cuda/instructions.c \
	plugins/accelerators/cuda/launch.c \
	plugins/accelerators/cuda/layers.c \
	plugins/accelerators/cuda/linear.c \
	plugins/accelerators/cuda/memory.c \
	plugins/accelerators/cuda/operations.c \
	plugins/accelerators/cuda/pointwise.c \
	plugins/accelerators/cuda/gemm.c \
	plugins/accelerators/cuda/gemm.h \
	plugins/accelerators/cuda/training.c
nodist_plugins_accelerator_cuda_la_SOURCES = plugins/accelerators/cuda/image.c
plugins_accelerator_cuda_la_CPPFLAGS = $(WITH_CUDA)
plugins_accelerator_cuda_la_LDFLAGS = $(AS_PLUGIN)
plugins_accelerator_cuda_la_LIBADD = $(NVIDIA_LIBS)

plugin_LTLIBRARIES += plugins/collective_nccl.la
plugins_collective_nccl_la_SOURCES = plugins/collectives/nccl/nccl.c
plugins_collective_nccl_la_CPPFLAGS = $(WITH_CUDA)
plugins_collective_nccl_la_LDFLAGS = $(AS_PLUGIN)
plugins_collective_nccl_la_LIBADD = $(NVIDIA_LIBS)

plugin_LTLIBRARIES += plugins/callback_gpu_stats_monitor.la
plugins_callback_gpu_stats_monitor_la_SOURCES = \
	plugins/callbacks/gpu_stats_monitor/columns.h \
	plugins/callbacks/gpu_stats_monitor/gpu_stats_monitor.c
plugins_callback_gpu_stats_monitor_la_CPPFLAGS = $(WITH_CUDA)
plugins_callback_gpu_stats_monitor_la_LDFLAGS = $(AS_PLUGIN)
plugins_callback_gpu_stats_monitor_la_LIBADD = $(NVIDIA_LIBS)
endif
