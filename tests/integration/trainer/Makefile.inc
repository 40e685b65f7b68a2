check_LTLIBRARIES += tests/integration/trainer/callback_meddler.la
tests_integration_trainer_callback_meddler_la_SOURCES = tests/integration/trainer/meddler.c
tests_integration_trainer_callback_meddler_la_LDFLAGS = $(AS_PLUGIN) -rpath /nowhere
