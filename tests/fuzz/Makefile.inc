# `make check-fuzz` builds each parser with Clang's libFuzzer and sanitizers, and runs it briefly.
# For a long run of one: make fuzz-csv FUZZ_LIMIT=-max_total_time=600
FUZZ_CC = clang
FUZZ_LIMIT = -runs=200000 -max_total_time=2
FUZZ_TARGETS = safetensors npz idx tokens jsonl csv images pt2 tokenizer note hosts frames jinja model_folder hub
FUZZ_OUT = tests/fuzz/out
FUZZ_FLAGS = -std=gnu11 -O1 -gline-tables-only -fno-sanitize-recover=all
FUZZ_SANITIZERS = address,undefined

EXTRA_DIST += $(FUZZ_TARGETS:%=tests/fuzz/%.c) tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/reader.c tests/fuzz/reader.h

fuzz_objects = $(patsubst %.c,$(FUZZ_OUT)/%.o,$(filter %.c,$(1)))
FUZZ_READER = $(plugins_data_libdata_la_SOURCES) sdk/support/elements.c sdk/support/formats.c \
	core/config/json.c core/config/names.c core/config/options.c core/config/paths.c \
	core/config/unknown.c core/config/values.c tests/fuzz/reader.c tests/data/harness.c
FUZZ_ARRAYS = $(FUZZ_READER) $(plugins_data_arrays_la_SOURCES) sdk/support/safetensors.c

$(FUZZ_OUT)/fuzz_safetensors $(FUZZ_OUT)/fuzz_npz: $(call fuzz_objects,$(FUZZ_ARRAYS))
$(FUZZ_OUT)/fuzz_idx: $(call fuzz_objects,$(FUZZ_READER) $(plugins_data_idx_la_SOURCES))
$(FUZZ_OUT)/fuzz_tokens: $(call fuzz_objects,$(FUZZ_READER) $(plugins_data_tokens_la_SOURCES))
$(FUZZ_OUT)/fuzz_jsonl: $(call fuzz_objects,$(FUZZ_READER) $(plugins_data_jsonl_la_SOURCES))
$(FUZZ_OUT)/fuzz_csv: \
	$(call fuzz_objects,$(FUZZ_READER) $(plugins_data_csv_la_SOURCES) sdk/support/cells.c)
$(FUZZ_OUT)/fuzz_images: $(call fuzz_objects,$(patsubst %,plugins/data/images/%.c, \
	image jpeg png webp orientation resize transform))
$(FUZZ_OUT)/fuzz_pt2: $(call fuzz_objects,$(plugins_models_pt2_libpt2_la_SOURCES) \
	$(plugins_model_pt2_la_SOURCES) $(COMPILER_FILES) sdk/support/elements.c sdk/support/table.c)
$(FUZZ_OUT)/fuzz_tokenizer: \
	$(call fuzz_objects,$(plugins_tokenizer_huggingface_la_SOURCES) $(plugins_tokenizers_libjinja_la_SOURCES))
$(FUZZ_OUT)/fuzz_jinja: $(call fuzz_objects,$(plugins_tokenizers_libjinja_la_SOURCES))
$(FUZZ_OUT)/fuzz_model_folder: $(call fuzz_objects,$(plugins_model_llama_la_SOURCES) \
	$(plugins_models_common_libmodels_la_SOURCES) $(sdk_support_libsafetensors_la_SOURCES) \
	$(COMPILER_FILES) sdk/support/elements.c sdk/support/table.c \
	core/config/json.c core/config/names.c core/config/options.c core/config/paths.c \
	core/config/values.c)
$(FUZZ_OUT)/fuzz_hub: $(call fuzz_objects,plugins/hubs/hf/names.c)
$(FUZZ_OUT)/fuzz_note: $(call fuzz_objects,core/registry/note.c core/config/names.c)
$(FUZZ_OUT)/fuzz_hosts: $(call fuzz_objects,environments/slurm/lists.c)
$(FUZZ_OUT)/fuzz_frames: $(call fuzz_objects,plugins/stores/tcp/frames.c core/launch/rendezvous/protocol.c \
	sdk/support/sockets.c sdk/support/stream.c)

$(FUZZ_OUT)/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(FUZZ_CC) $(AM_CPPFLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link,$(FUZZ_SANITIZERS) \
	  -MMD -MP -c -o $@ $<

$(FUZZ_TARGETS:%=$(FUZZ_OUT)/fuzz_%): $(FUZZ_OUT)/fuzz_%: $(FUZZ_OUT)/tests/fuzz/%.o \
	$(call fuzz_objects,tests/fuzz/fuzz.c sdk/support/buffer.c sdk/support/files.c)
	$(AM_V_CCLD)$(FUZZ_CC) -fsanitize=fuzzer,$(FUZZ_SANITIZERS) -o $@ $^ \
	  -Wl,--as-needed -ljansson -lpcre2-8 -lutf8proc -lxxhash -lzip -ljpeg -lpng -lwebpdemux -lwebp -lz -lm

-include $(shell find $(FUZZ_OUT) -name '*.d' 2>/dev/null)

# The smallest real plugin, as the seed for ELF notes.
$(FUZZ_OUT)/seed.so: plugins/data/text/text.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CCLD)$(FUZZ_CC) $(AM_CPPFLAGS) -Os -fPIC -shared -nostdlib -s \
	  -Wl,-z,noseparate-code,-z,norelro -o $@ $<

# Made afresh, so that every run starts from the same corpus.
fuzz-seeds: $(FUZZ_OUT)/seed.so
	@rm -rf $(FUZZ_OUT)/corpus
	@PYTHONPATH='$(srcdir)/tests' $(PYTHON) -B $(srcdir)/tests/fuzz/seeds.py $(FUZZ_OUT)/corpus $<

$(FUZZ_TARGETS:%=fuzz-%): fuzz-%: $(FUZZ_OUT)/fuzz_% fuzz-seeds
	@$< -seed=1 -timeout=20 $(FUZZ_LIMIT) -artifact_prefix=$(FUZZ_OUT)/$*- $(FUZZ_OUT)/corpus/$* \
	  >$<.log 2>&1 || { tail -n 80 $<.log; exit 1; }
	@echo "$*: $$(grep DONE $<.log)"

check-fuzz: $(FUZZ_TARGETS:%=fuzz-%)

CLEAN_LOCAL += clean-fuzz
clean-fuzz:
	rm -rf $(FUZZ_OUT)

.PHONY: check-fuzz clean-fuzz fuzz-seeds $(FUZZ_TARGETS:%=fuzz-%)
