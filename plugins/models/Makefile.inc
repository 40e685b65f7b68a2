plugin_LTLIBRARIES += plugins/model_mlp.la plugins/model_cnn.la plugins/model_gpt.la

plugins_model_mlp_la_SOURCES = plugins/models/mlp/mlp.c
plugins_model_mlp_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_mlp_la_LIBADD = -lm

plugins_model_cnn_la_SOURCES = plugins/models/cnn/cnn.c
plugins_model_cnn_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_cnn_la_LIBADD = -lm

noinst_LTLIBRARIES += plugins/models/common/libmodels.la
plugins_models_common_libmodels_la_SOURCES = \
	plugins/models/common/classifier.c plugins/models/common/classifier.h \
	plugins/models/common/language.c plugins/models/common/language.h \
	plugins/models/common/pretrained.h plugins/models/common/pretrained_config.c \
	plugins/models/common/pretrained_export.c plugins/models/common/pretrained_weights.c
PRETRAINED_LIBS = plugins/models/common/libmodels.la $(SAFETENSORS_LIBS) $(SUPPORT_LIBS) -lm

plugin_LTLIBRARIES += plugins/model_llama.la
plugins_model_llama_la_SOURCES = plugins/models/llama/llama.c plugins/models/llama/config.c \
	plugins/models/llama/config.h
plugins_model_llama_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_llama_la_LIBADD = $(PRETRAINED_LIBS)

plugins_model_gpt_la_SOURCES = plugins/models/gpt/gpt.c plugins/models/gpt/config.c \
	plugins/models/gpt/config.h
plugins_model_gpt_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_gpt_la_LIBADD = $(PRETRAINED_LIBS)

plugin_LTLIBRARIES += plugins/model_resnet.la
plugins_model_resnet_la_SOURCES = plugins/models/resnet/resnet.c plugins/models/resnet/config.c \
	plugins/models/resnet/config.h
plugins_model_resnet_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_resnet_la_LIBADD = $(PRETRAINED_LIBS)

plugin_LTLIBRARIES += plugins/model_bert.la
plugins_model_bert_la_SOURCES = plugins/models/bert/bert.c plugins/models/bert/config.c \
	plugins/models/bert/config.h
plugins_model_bert_la_LDFLAGS = $(AS_PLUGIN)
plugins_model_bert_la_LIBADD = $(PRETRAINED_LIBS)

include plugins/models/pt2/Makefile.inc
