if HAVE_LIBZIP
# The plugin is a library first, so that the manual's list of operators can link it.
noinst_LTLIBRARIES += plugins/models/pt2/libpt2.la
plugins_models_pt2_libpt2_la_SOURCES = \
	plugins/models/pt2/lowering/analysis.c plugins/models/pt2/lowering/analysis.h \
	plugins/models/pt2/lowering/arguments.c plugins/models/pt2/lowering/arguments.h \
	plugins/models/pt2/lowering/bindings.c plugins/models/pt2/lowering/bindings.h \
	plugins/models/pt2/lowering/compose.c \
	plugins/models/pt2/lowering/emit.c plugins/models/pt2/lowering/emit.h \
	plugins/models/pt2/lowering/formula.c plugins/models/pt2/lowering/formula.h \
	plugins/models/pt2/lowering/functions.c \
	plugins/models/pt2/lowering/import.c \
	plugins/models/pt2/lowering/inputs.c \
	plugins/models/pt2/lowering/lowering.h \
	plugins/models/pt2/lowering/node.c plugins/models/pt2/lowering/node.h \
	plugins/models/pt2/lowering/outputs.c \
	plugins/models/pt2/lowering/ports.h \
	plugins/models/pt2/lowering/problems.c \
	plugins/models/pt2/lowering/sizes.c plugins/models/pt2/lowering/sizes.h \
	plugins/models/pt2/lowering/state.c plugins/models/pt2/lowering/state.h \
	plugins/models/pt2/lowering/units.c \
	plugins/models/pt2/lowering/unlabelled.c \
	plugins/models/pt2/operators/activations.c \
	plugins/models/pt2/operators/arithmetic.c \
	plugins/models/pt2/operators/complex.c \
	plugins/models/pt2/operators/contractions.c \
	plugins/models/pt2/operators/convolution.c \
	plugins/models/pt2/operators/creation.c \
	plugins/models/pt2/operators/grids.c \
	plugins/models/pt2/operators/indexing.c \
	plugins/models/pt2/operators/losses.c \
	plugins/models/pt2/operators/normalization.c \
	plugins/models/pt2/operators/numbers.c \
	plugins/models/pt2/operators/operators.c plugins/models/pt2/operators/operators.h \
	plugins/models/pt2/operators/pooling.c \
	plugins/models/pt2/operators/products.c \
	plugins/models/pt2/operators/randomness.c \
	plugins/models/pt2/operators/rearranging.c \
	plugins/models/pt2/operators/recurrent.c \
	plugins/models/pt2/operators/reductions.c \
	plugins/models/pt2/operators/resampling.c \
	plugins/models/pt2/operators/scans.c \
	plugins/models/pt2/operators/subscripts.c \
	plugins/models/pt2/operators/views.c \
	plugins/models/pt2/reader/archive.c plugins/models/pt2/reader/archive.h \
	plugins/models/pt2/reader/nodes.c \
	plugins/models/pt2/reader/parse.h \
	plugins/models/pt2/reader/pool.c plugins/models/pt2/reader/pool.h \
	plugins/models/pt2/reader/program.c plugins/models/pt2/reader/program.h \
	plugins/models/pt2/reader/signature.c \
	plugins/models/pt2/reader/stored.c \
	plugins/models/pt2/reader/values.c
plugins_models_pt2_libpt2_la_LIBADD = $(SUPPORT_LIBS) -ljansson -lzip -lm

plugin_LTLIBRARIES += plugins/model_pt2.la
plugins_model_pt2_la_SOURCES = plugins/models/pt2/pt2.c
plugins_model_pt2_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_pt2_la_LIBADD = plugins/models/pt2/libpt2.la
endif
