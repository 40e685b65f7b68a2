# The whole core, which the library, the command and the unit tests are all made from.
noinst_LTLIBRARIES += core/libcore.la
core_libcore_la_SOURCES = $(REGISTRY_FILES) $(GRAPH_FILES) $(LAUNCH_FILES) $(GROUP_FILES) \
	$(CHECKPOINT_FILES) $(TRAINER_FILES)
core_libcore_la_LIBADD = $(SAFETENSORS_LIBS) $(SUPPORT_LIBS) -ljansson -lyaml -lxxhash -ldl
