# `make` builds @NAME@.so, `make check` tests it, and `make install` puts it where Levin looks.

# The Levin that wrote this file, in case pkg-config knows no other.
LEVIN_PKG_CONFIG = @PKG_CONFIG_FOLDER@
LEVIN_CFLAGS = $(shell PKG_CONFIG_PATH="$$PKG_CONFIG_PATH:$(LEVIN_PKG_CONFIG)" pkg-config --cflags levin-plugin)

PLUGINDIR ?= $(or $(XDG_DATA_HOME),$(HOME)/.local/share)/levin/plugins
CFLAGS ?= -O2 -g -Wall -Wextra

@NAME@.so: @NAME@.c
	$(CC) $(CPPFLAGS) $(LEVIN_CFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -shared $(LDFLAGS) -o $@ $^ -lm $(LDLIBS)
	@chmod o-w $@

check: @NAME@.so
	levin check-plugin $<

install: @NAME@.so
	install -D -m 644 $< "$(DESTDIR)$(PLUGINDIR)/@KIND@_@NAME@.so"

uninstall:
	rm -f "$(DESTDIR)$(PLUGINDIR)/@KIND@_@NAME@.so"

clean:
	rm -f @NAME@.so

.PHONY: check install uninstall clean
