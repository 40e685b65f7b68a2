CHECK_PLUGIN_FILES = \
	core/cli/check_plugin/accelerator.c \
	core/cli/check_plugin/callback_logger.c \
	core/cli/check_plugin/check.h \
	core/cli/check_plugin/collective.c \
	core/cli/check_plugin/common.c \
	core/cli/check_plugin/data.c \
	core/cli/check_plugin/environment.c \
	core/cli/check_plugin/hub.c \
	core/cli/check_plugin/main.c \
	core/cli/check_plugin/model.c \
	core/cli/check_plugin/optimizer.c \
	core/cli/check_plugin/process.c \
	core/cli/check_plugin/runs.c \
	core/cli/check_plugin/samples.c \
	core/cli/check_plugin/schedule.c \
	core/cli/check_plugin/store.c \
	core/cli/check_plugin/strategy.c \
	core/cli/check_plugin/stub_host.c \
	core/cli/check_plugin/tokenizer.c
