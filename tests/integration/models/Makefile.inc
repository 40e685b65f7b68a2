check_LTLIBRARIES += \
	tests/integration/models/model_contrastive.la tests/integration/models/model_from_file.la \
	tests/integration/models/model_normed.la tests/integration/models/model_tagger.la

tests_integration_models_model_contrastive_la_SOURCES = tests/integration/models/plugins/contrastive.c
tests_integration_models_model_contrastive_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

tests_integration_models_model_from_file_la_SOURCES = tests/integration/models/plugins/from_file.c
tests_integration_models_model_from_file_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

tests_integration_models_model_normed_la_SOURCES = tests/integration/models/plugins/normed.c
tests_integration_models_model_normed_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

tests_integration_models_model_tagger_la_SOURCES = tests/integration/models/plugins/tagger.c
tests_integration_models_model_tagger_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

EXTRA_DIST += tests/integration/models/plugins/field.h
