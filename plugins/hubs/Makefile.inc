if HAVE_LIBCURL
if HAVE_LIBCRYPTO
plugin_LTLIBRARIES += plugins/hub_hf.la
endif
endif
plugins_hub_hf_la_SOURCES = \
	plugins/hubs/hf/download.c plugins/hubs/hf/download.h \
	plugins/hubs/hf/hf.c \
	plugins/hubs/hf/http.c plugins/hubs/hf/http.h \
	plugins/hubs/hf/names.c plugins/hubs/hf/names.h \
	plugins/hubs/hf/repository.c plugins/hubs/hf/repository.h
plugins_hub_hf_la_LDFLAGS = $(AS_PLUGIN)
plugins_hub_hf_la_LIBADD = $(SAFETENSORS_LIBS) $(SUPPORT_LIBS) -lcurl -lcrypto
