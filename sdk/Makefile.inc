pkginclude_HEADERS = \
	sdk/include/levin/accelerator.h sdk/include/levin/callback.h sdk/include/levin/collective.h \
	sdk/include/levin/data.h sdk/include/levin/environment.h sdk/include/levin/graph.h \
	sdk/include/levin/host.h sdk/include/levin/hub.h sdk/include/levin/instruction.h sdk/include/levin/logger.h \
	sdk/include/levin/model.h \
	sdk/include/levin/operation.h sdk/include/levin/optimizer.h sdk/include/levin/plugin.h \
	sdk/include/levin/random.h sdk/include/levin/schedule.h \
	sdk/include/levin/store.h sdk/include/levin/strategy.h \
	sdk/include/levin/tensor.h sdk/include/levin/tokenizer.h sdk/include/levin/trainer.h \
	sdk/include/levin/types.h

examplesdir = $(docdir)/examples
dist_examples_DATA = \
	sdk/examples/Makefile sdk/examples/by_hand.c sdk/examples/jsonl.c sdk/examples/lion.c \
	sdk/examples/local_sgd.c sdk/examples/pbs.c sdk/examples/resnet.c sdk/examples/train.c

# pip installs the Python package; the build does not need it.
EXTRA_DIST += sdk/python/pyproject.toml sdk/python/src/levin/py.typed \
	$(wildcard $(srcdir)/sdk/python/src/levin/*.py)

# What `levin new-plugin` writes.
TEMPLATE_FILES = \
	sdk/templates/accelerator.c sdk/templates/callback.c sdk/templates/collective.c \
	sdk/templates/data.c sdk/templates/environment.c sdk/templates/logger.c sdk/templates/model.c \
	sdk/templates/optimizer.c sdk/templates/store.c sdk/templates/strategy.c \
	sdk/templates/tokenizer.c sdk/templates/hub.c sdk/templates/schedule.c sdk/templates/plugin.mk
EXTRA_DIST += $(TEMPLATE_FILES) sdk/levin.map sdk/levin.pc.in sdk/levin-plugin.pc.in

# Their paths start from the file's own folder, so that a prefix can be moved. pkg-config prefers
# the uninstalled one, which lets the build tree's `levin new-plugin` work too.
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = lib/pkgconfig/levin.pc lib/pkgconfig/levin-plugin.pc
ALL_LOCAL += lib/pkgconfig/levin-plugin-uninstalled.pc
CLEANFILES += $(pkgconfig_DATA) lib/pkgconfig/levin-plugin-uninstalled.pc

# $(call write_pc,FOLDER OF THE FILE,FOLDER OF THE HEADERS)
write_pc = $(MKDIR_P) lib/pkgconfig && \
	sed -e "s|@[i]ncludedir@|$$(realpath -ms --relative-to='$1' '$2')|" \
	    -e 's|@version@|$(VERSION)|' -e 's|@libs@|$(CORE_NEEDS)|' $< >$@

lib/pkgconfig/levin.pc: sdk/levin.pc.in Makefile
	$(AM_V_GEN)$(call write_pc,$(pkgconfigdir),$(includedir))
lib/pkgconfig/levin-plugin.pc: sdk/levin-plugin.pc.in Makefile
	$(AM_V_GEN)$(call write_pc,$(pkgconfigdir),$(includedir))
lib/pkgconfig/levin-plugin-uninstalled.pc: sdk/levin-plugin.pc.in Makefile
	$(AM_V_GEN)$(call write_pc,$(abs_builddir)/lib/pkgconfig,$(abs_srcdir)/sdk/include)
