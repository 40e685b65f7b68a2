CONFIG_FILES = \
	core/config/config.c core/config/config.h \
	core/config/declared.h \
	core/config/defaults.h \
	core/config/help.c \
	core/config/json.c core/config/json.h \
	core/config/lightning.c core/config/lightning.h \
	core/config/lightning_table.c core/config/lightning_table.h \
	core/config/names.c core/config/names.h \
	core/config/option_store.h \
	core/config/options.c core/config/options.h \
	core/config/paths.c core/config/paths.h \
	core/config/unknown.c \
	core/config/values.c core/config/values.h \
	core/config/yaml.c
