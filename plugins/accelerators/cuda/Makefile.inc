CUDA_KERNELS = \
	plugins/accelerators/cuda/kernels/arguments.h \
	plugins/accelerators/cuda/kernels/batch_norm.cuh \
	plugins/accelerators/cuda/kernels/common.cuh \
	plugins/accelerators/cuda/kernels/fault.h \
	plugins/accelerators/cuda/kernels/flash.cuh \
	plugins/accelerators/cuda/kernels/hardware.cuh \
	plugins/accelerators/cuda/kernels/kernels.cu \
	plugins/accelerators/cuda/kernels/norm.cuh \
	plugins/accelerators/cuda/kernels/packs.cuh \
	plugins/accelerators/cuda/kernels/pool.cuh \
	plugins/accelerators/cuda/kernels/scores.cuh \
	plugins/accelerators/cuda/kernels/thin.cuh \
	plugins/accelerators/cuda/kernels/softmax.cuh \
	plugins/accelerators/cuda/kernels/vectors.cuh
CUDA_TEMPLATES = \
	plugins/accelerators/cuda/generated/templates/cumsum.cuh \
	plugins/accelerators/cuda/generated/templates/gather.cuh \
	plugins/accelerators/cuda/generated/templates/map.cuh \
	plugins/accelerators/cuda/generated/templates/merge.cuh \
	plugins/accelerators/cuda/generated/templates/prelude.cuh \
	plugins/accelerators/cuda/generated/templates/reduce.cuh \
	plugins/accelerators/cuda/generated/templates/scatter.cuh \
	plugins/accelerators/cuda/kernels/fault.h
EXTRA_DIST += $(CUDA_KERNELS) $(CUDA_TEMPLATES)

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
	$(AM_V_GEN)$(NVCC) -fatbin -std=c++17 $(CUDA_WARNINGS) $(CUDA_GENCODE) $(NVCCFLAGS) -I$(srcdir)/sdk/include \
	  $(srcdir)/plugins/accelerators/cuda/kernels/kernels.cu -o $@
$(CUDA_IMAGE).c: $(CUDA_IMAGE).fatbin
	$(AM_V_GEN)$(BIN2C) --const --type longlong --name cuda_kernel_image $(CUDA_IMAGE).fatbin >$@.new && \
	mv $@.new $@

# The text of each template becomes the string text_of_NAME.
CLEANFILES += plugins/accelerators/cuda/templates.c
plugins/accelerators/cuda/templates.c: $(CUDA_TEMPLATES)
	$(AM_V_GEN)$(MKDIR_P) plugins/accelerators/cuda && for file in $(CUDA_TEMPLATES); do \
	  name=$${file##*/}; $(BIN2C) --const --padd 0 --name "text_of_$${name%.*}" "$(srcdir)/$$file" || exit 1; \
	done >$@.new && mv $@.new $@

plugin_LTLIBRARIES += plugins/accelerator_cuda.la
plugins_accelerator_cuda_la_SOURCES = \
	plugins/accelerators/cuda/attention.c \
	plugins/accelerators/cuda/attention.h \
	plugins/accelerators/cuda/attention_cudnn.c \
	plugins/accelerators/cuda/batch_norm.c \
	plugins/accelerators/cuda/calls.c \
	plugins/accelerators/cuda/calls.h \
	plugins/accelerators/cuda/convolution.c \
	plugins/accelerators/cuda/cudnn_plan.c \
	plugins/accelerators/cuda/cudnn_plan.h \
	plugins/accelerators/cuda/device_count.c \
	plugins/accelerators/cuda/cuda.c \
	plugins/accelerators/cuda/generated/call.c \
	plugins/accelerators/cuda/generated/compiler.c \
	plugins/accelerators/cuda/generated/expression.c \
	plugins/accelerators/cuda/generated/expression.h \
	plugins/accelerators/cuda/generated/generated.h \
	plugins/accelerators/cuda/generated/indexing.c \
	plugins/accelerators/cuda/generated/map.c \
	plugins/accelerators/cuda/generated/modules.c \
	plugins/accelerators/cuda/generated/program.c \
	plugins/accelerators/cuda/generated/program.h \
	plugins/accelerators/cuda/generated/reduce.c \
	plugins/accelerators/cuda/generated/scan.c \
	plugins/accelerators/cuda/generated/source.c \
	plugins/accelerators/cuda/gpu.h \
	plugins/accelerators/cuda/graphs.c \
	plugins/accelerators/cuda/graphs.h \
	plugins/accelerators/cuda/instructions.c \
	plugins/accelerators/cuda/launch.c \
	plugins/accelerators/cuda/matmul.c \
	plugins/accelerators/cuda/memory.c \
	plugins/accelerators/cuda/norm.c \
	plugins/accelerators/cuda/operations.c \
	plugins/accelerators/cuda/packs.h \
	plugins/accelerators/cuda/pool.c \
	plugins/accelerators/cuda/softmax.c \
	plugins/accelerators/cuda/pointwise.c \
	plugins/accelerators/cuda/product_layers.c \
	plugins/accelerators/cuda/staging.c \
	plugins/accelerators/cuda/gemm.c \
	plugins/accelerators/cuda/gemm.h \
	plugins/accelerators/cuda/views.h \
	plugins/accelerators/cuda/vectors.c
nodist_plugins_accelerator_cuda_la_SOURCES = plugins/accelerators/cuda/image.c plugins/accelerators/cuda/templates.c
plugins_accelerator_cuda_la_CPPFLAGS = $(WITH_CUDA)
plugins_accelerator_cuda_la_LDFLAGS = $(AS_PLUGIN)
plugins_accelerator_cuda_la_LIBADD = $(NVIDIA_LIBS) plugins/common/libloop_nest.la $(SUPPORT_LIBS) -lxxhash

plugin_LTLIBRARIES += plugins/collective_nccl.la
plugins_collective_nccl_la_SOURCES = \
	plugins/collectives/nccl/barrier.c \
	plugins/collectives/nccl/barrier.h \
	plugins/collectives/nccl/nccl.c \
	plugins/collectives/nccl/placement.c \
	plugins/collectives/nccl/placement.h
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
