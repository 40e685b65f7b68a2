REGISTRY_FILES = \
	core/registry/instance.c core/registry/instance.h \
	core/registry/note.c core/registry/note.h \
	core/registry/registry.c core/registry/registry.h \
	core/registry/search.c core/registry/search.h \
	core/registry/tables.c core/registry/tables.h

# Made here and not by configure, since make may be given other folders.
core/registry/search.lo: build-aux/folders.h
build-aux/folders.h: Makefile
	@{ echo '#define LEVIN_PLUGIN_FOLDER "$(plugindir)"'; \
	   echo "#define LEVIN_PLUGINS_FROM_BIN \"$$(realpath -ms --relative-to='$(bindir)' '$(plugindir)')\""; \
	   echo '#define LEVIN_BUILT_IN "$(plugin_LTLIBRARIES)"' | tr -s ' \t' ' '; \
	 } >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
CLEANFILES += build-aux/folders.h

# The build tree is laid out like a prefix, so that its command finds its own plugins.
ALL_LOCAL += lib/levin/plugins
lib/levin/plugins:
	@$(MKDIR_P) lib/levin plugins/.libs && ln -sfn ../../plugins/.libs $@
CLEAN_LOCAL += clean-plugin-link
clean-plugin-link:
	rm -rf lib/levin
