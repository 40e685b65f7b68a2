CPU_KERNELS = \
	plugins/accelerators/cpu/kernels/activations.h \
	plugins/accelerators/cpu/kernels/attention.c \
	plugins/accelerators/cpu/kernels/batch_norm.c \
	plugins/accelerators/cpu/kernels/classifier.c \
	plugins/accelerators/cpu/kernels/convolution.c \
	plugins/accelerators/cpu/kernels/convolution.h \
	plugins/accelerators/cpu/kernels/convolution_backward.c \
	plugins/accelerators/cpu/kernels/convolution_pointwise.c \
	plugins/accelerators/cpu/kernels/elementwise.c \
	plugins/accelerators/cpu/kernels/functions.h \
	plugins/accelerators/cpu/kernels/gemm.c \
	plugins/accelerators/cpu/kernels/gemm.h \
	plugins/accelerators/cpu/kernels/gemm_pack.c \
	plugins/accelerators/cpu/kernels/gemm_thin.c \
	plugins/accelerators/cpu/kernels/grouped.c \
	plugins/accelerators/cpu/kernels/indexing.c \
	plugins/accelerators/cpu/kernels/kernels.h \
	plugins/accelerators/cpu/kernels/layout.c \
	plugins/accelerators/cpu/kernels/linear.c \
	plugins/accelerators/cpu/kernels/loss.c \
	plugins/accelerators/cpu/kernels/lowering/blocks.c \
	plugins/accelerators/cpu/kernels/lowering/blocks.h \
	plugins/accelerators/cpu/kernels/lowering/im2col.c \
	plugins/accelerators/cpu/kernels/lowering/images.c \
	plugins/accelerators/cpu/kernels/lowering/lowering.h \
	plugins/accelerators/cpu/kernels/lowering/weights.c \
	plugins/accelerators/cpu/kernels/lowering/winograd.c \
	plugins/accelerators/cpu/kernels/map.c \
	plugins/accelerators/cpu/kernels/map.h \
	plugins/accelerators/cpu/kernels/map_functions.c \
	plugins/accelerators/cpu/kernels/map_tiles.c \
	plugins/accelerators/cpu/kernels/matmul.c \
	plugins/accelerators/cpu/kernels/norm.c \
	plugins/accelerators/cpu/kernels/optimizer.c \
	plugins/accelerators/cpu/kernels/pool.c \
	plugins/accelerators/cpu/kernels/reduce.c \
	plugins/accelerators/cpu/kernels/scan.c \
	plugins/accelerators/cpu/kernels/simd.h \
	plugins/accelerators/cpu/kernels/softmax.c \
	plugins/accelerators/cpu/kernels/table.c
CPU_KERNEL_CFLAGS = $(AM_CFLAGS) -ffp-contract=off -fopenmp-simd

# Only these libraries go beyond the baseline instruction set, and cpu.c checks the CPU first.
CPU_ISAS = plugins/accelerators/cpu/libportable.la
plugins_accelerators_cpu_libportable_la_SOURCES = $(CPU_KERNELS)
plugins_accelerators_cpu_libportable_la_CFLAGS = $(CPU_KERNEL_CFLAGS) -DISA=portable
if X86_64
CPU_ISAS += plugins/accelerators/cpu/libavx2.la plugins/accelerators/cpu/libavx512.la
plugins_accelerators_cpu_libavx2_la_SOURCES = $(CPU_KERNELS)
plugins_accelerators_cpu_libavx2_la_CFLAGS = $(CPU_KERNEL_CFLAGS) -DISA=avx2 -mavx2 -mfma
plugins_accelerators_cpu_libavx512_la_SOURCES = $(CPU_KERNELS)
plugins_accelerators_cpu_libavx512_la_CFLAGS = $(CPU_KERNEL_CFLAGS) -DISA=avx512 -mavx512f -mavx512dq -mfma
endif
noinst_LTLIBRARIES += $(CPU_ISAS)

plugin_LTLIBRARIES += plugins/accelerator_cpu.la
plugins_accelerator_cpu_la_SOURCES = \
	plugins/accelerators/cpu/convolution_kernel.h \
	plugins/accelerators/cpu/convolutions.c \
	plugins/accelerators/cpu/convolutions.h \
	plugins/accelerators/cpu/cpu.c \
	plugins/accelerators/cpu/kernel.h \
	plugins/accelerators/cpu/memory.c \
	plugins/accelerators/cpu/memory.h \
	plugins/accelerators/cpu/nest.c \
	plugins/accelerators/cpu/nest.h \
	plugins/accelerators/cpu/onednn.c \
	plugins/accelerators/cpu/onednn.h \
	plugins/accelerators/cpu/products.c \
	plugins/accelerators/cpu/products.h \
	plugins/accelerators/cpu/threads.c \
	plugins/accelerators/cpu/threads.h \
	plugins/accelerators/cpu/workers.c \
	plugins/accelerators/cpu/workers.h \
	plugins/common/operands.h
plugins_accelerator_cpu_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
plugins_accelerator_cpu_la_LDFLAGS = $(AS_PLUGIN) $(OPENMP_CFLAGS)
plugins_accelerator_cpu_la_LIBADD = $(CPU_ISAS) plugins/common/libloop_nest.la $(SUPPORT_LIBS) -ldnnl
