COMPILER_FILES = \
	core/compiler/compiler.h core/compiler/frontend/builder.c core/compiler/frontend/builder.h \
	core/compiler/frontend/declarations.c core/compiler/frontend/frontend.c \
	core/compiler/frontend/frontend.h core/compiler/frontend/layer_shapes.c \
	core/compiler/frontend/layer_shapes.h core/compiler/frontend/layers.c \
	core/compiler/frontend/losses.c \
	core/compiler/frontend/tensor_ops.c core/compiler/ir/batch.c core/compiler/ir/batch.h \
	core/compiler/ir/context.c core/compiler/ir/context.h core/compiler/ir/dim.c \
	core/compiler/ir/dim.h core/compiler/ir/graph.c core/compiler/ir/graph.h \
	core/compiler/ir/layout.c core/compiler/ir/layout.h core/compiler/model.h \
	core/compiler/ops/attention.c core/compiler/ops/classifier.c core/compiler/ops/convolution.c \
	core/compiler/ops/derivatives.c core/compiler/ops/elementwise.c \
	core/compiler/ops/gradient.c core/compiler/ops/gradient.h core/compiler/ops/index.c \
	core/compiler/ops/layer.c core/compiler/ops/layer_decomposition.c core/compiler/ops/loss.c \
	core/compiler/ops/matmul.c core/compiler/ops/norm.c core/compiler/ops/ops.h \
	core/compiler/ops/pool.c \
	core/compiler/ops/reduce.c core/compiler/ops/source.c core/compiler/ops/view.c \
	core/compiler/passes/arena.c core/compiler/passes/arena.h core/compiler/passes/cache.c \
	core/compiler/passes/bf16_forms.c core/compiler/passes/classifier.c \
	core/compiler/passes/destinations.c \
	core/compiler/passes/differentiate.c core/compiler/passes/epilogues.c \
	core/compiler/passes/fuse.c core/compiler/passes/legalise.c core/compiler/passes/lora.c \
	core/compiler/passes/narrow.c core/compiler/passes/passes.h core/compiler/passes/patterns.c \
	core/compiler/passes/pipeline.c core/compiler/passes/precision.c \
	core/compiler/passes/print.c core/compiler/passes/residuals.c \
	core/compiler/passes/rewrite.c core/compiler/passes/schedule.c \
	core/compiler/passes/share.c core/compiler/passes/specialise.c \
	core/compiler/passes/totals.c core/compiler/passes/verify.c core/compiler/program.c \
	core/compiler/program.h
