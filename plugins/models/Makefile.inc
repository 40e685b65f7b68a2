plugin_LTLIBRARIES += plugins/model_mlp.la plugins/model_cnn.la plugins/model_gpt.la

plugins_model_mlp_la_SOURCES = plugins/models/mlp/mlp.c
plugins_model_mlp_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_mlp_la_LIBADD = -lm

plugins_model_cnn_la_SOURCES = plugins/models/cnn/cnn.c
plugins_model_cnn_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_cnn_la_LIBADD = -lm

plugins_model_gpt_la_SOURCES = plugins/models/gpt/gpt.c plugins/models/gpt/pretrained.c \
	plugins/models/gpt/pretrained.h
plugins_model_gpt_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_gpt_la_LIBADD = $(SUPPORT_LIBS) -ljansson

include plugins/models/pt2/Makefile.inc
