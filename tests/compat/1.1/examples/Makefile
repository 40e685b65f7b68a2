# Builds the examples against an installed Levin. Copy this folder, run `make`, and then, say:
#
#     levin fit --plugin-dir=. --optimizer=lion

PLUGINS = local_sgd.so pbs.so jsonl.so lion.so resnet.so by_hand.so
CFLAGS ?= -O2 -g -Wall -Wextra
PLUGIN_CFLAGS = $(shell pkg-config --cflags levin-plugin)
LEVIN_CFLAGS = $(shell pkg-config --cflags levin)
LEVIN_LIBS = $(shell pkg-config --libs levin)

all: $(PLUGINS) train

%.so: %.c
	$(CC) $(PLUGIN_CFLAGS) $(CFLAGS) -fPIC -fvisibility=hidden -shared $(LDFLAGS) -o $@ $< -lm

train: train.c
	$(CC) $(LEVIN_CFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< $(LEVIN_LIBS)

clean:
	rm -f $(PLUGINS) train

.PHONY: all clean
