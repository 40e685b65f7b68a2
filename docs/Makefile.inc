# The pages keep their place below the README, so that the links between them still work.
dist_doc_DATA = README.md LICENSE
nobase_dist_doc_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*/*.md)

man1_MANS = share/levin.1
completiondir = $(datadir)/bash-completion/completions
completion_DATA = share/levin
EXTRA_DIST += docs/shell/levin.1.in docs/shell/completion.bash
CLEANFILES += share/levin.1 share/levin

# A path for roff, which may break a long one after any slash.
roff_path = $(subst -,\\-,$(subst /,/\\:,$1))

share/levin.1: docs/shell/levin.1.in Makefile
	$(AM_V_GEN)$(MKDIR_P) share && sed -e 's|@version@|$(VERSION)|' \
	  -e 's|@[d]ocdir@|$(call roff_path,$(docdir))|' \
	  -e 's|@plugindir@|$(call roff_path,$(plugindir))|' $< >$@

# Bash loads a completion by the command's name.
share/levin: docs/shell/completion.bash
	$(AM_V_GEN)$(MKDIR_P) share && cat $< >$@
