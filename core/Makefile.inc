# The whole core, which the library, the command and the unit tests are all made from.
CORE_NEEDS = -ljansson -lyaml -lxxhash -lutf8proc -ldl -lm
noinst_LTLIBRARIES += core/libcore.la
core_libcore_la_SOURCES = $(CONFIG_FILES) $(REGISTRY_FILES) $(COMPILER_FILES) $(LAUNCH_FILES) \
	$(DISTRIBUTED_FILES) $(RUNTIME_FILES) $(CHECKPOINT_FILES) $(DATA_MODULE_FILES) \
	$(PREDICT_FILES) $(TRAINER_FILES)
core_libcore_la_LIBADD = $(SAFETENSORS_LIBS) $(SUPPORT_LIBS) $(CORE_NEEDS)

lib_LTLIBRARIES += lib/liblevin.la
lib_liblevin_la_SOURCES =
lib_liblevin_la_LIBADD = core/libcore.la
lib_liblevin_la_LDFLAGS = -version-info 2:0:1 -Wl,--version-script=$(srcdir)/sdk/levin.map
EXTRA_lib_liblevin_la_DEPENDENCIES = sdk/levin.map

# The static library is the same objects joined into one, in which only the public symbols stay
# global, so that the core's inner names cannot collide with a program's.
archivedir = $(libdir)
archive_DATA = lib/liblevin.a
CLEANFILES += lib/liblevin.a
lib/liblevin.a: core/libcore.la
	$(AM_V_GEN)$(MKDIR_P) lib && \
	$(LD) -r -o lib/levin.o --whole-archive core/.libs/libcore.a && \
	$(OBJCOPY) --localize-hidden lib/levin.o && \
	rm -f $@ && $(AR) rcs $@ lib/levin.o && rm lib/levin.o

# Libtool's .la files are of no use once installed, and hold paths that a moved prefix would break.
# Without them libtool cannot uninstall, so that is done here too.
install-exec-hook:
	rm -f '$(DESTDIR)$(libdir)/liblevin.la'

INSTALL_HOOKS += remove-plugin-la-files
remove-plugin-la-files:
	cd '$(DESTDIR)$(plugindir)' && rm -f $(notdir $(plugin_LTLIBRARIES))

UNINSTALL_HOOKS += uninstall-shared-objects
uninstall-shared-objects:
	rm -f '$(DESTDIR)$(libdir)'/liblevin.so '$(DESTDIR)$(libdir)'/liblevin.so.1*
	for plugin in $(notdir $(plugin_LTLIBRARIES:.la=.so)); do \
	  rm -f '$(DESTDIR)$(plugindir)'/$$plugin; \
	done
	rmdir '$(DESTDIR)$(plugindir)' '$(DESTDIR)$(libdir)/levin' '$(DESTDIR)$(pkgincludedir)' \
	  '$(DESTDIR)$(examplesdir)' '$(DESTDIR)$(docdir)'/docs/* '$(DESTDIR)$(docdir)/docs' \
	  '$(DESTDIR)$(docdir)' 2>/dev/null || :

.PHONY: remove-plugin-la-files uninstall-shared-objects
