check_LTLIBRARIES += tests/integration/trainer/callback_meddler.la
tests_integration_trainer_callback_meddler_la_SOURCES = tests/integration/trainer/meddler.c
tests_integration_trainer_callback_meddler_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

check_LTLIBRARIES += tests/integration/trainer/callback_tensor_user.la
tests_integration_trainer_callback_tensor_user_la_SOURCES = tests/integration/trainer/tensor_user.c
tests_integration_trainer_callback_tensor_user_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere

check_LTLIBRARIES += tests/integration/trainer/callback_prediction_reader.la
tests_integration_trainer_callback_prediction_reader_la_SOURCES = tests/integration/trainer/prediction_reader.c
tests_integration_trainer_callback_prediction_reader_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere
