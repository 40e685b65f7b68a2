/* Options as YAML: --config reads it, and --print-config and hparams.yaml are written in it. */
#include "core/config/json.h"
#include "core/config/lightning.h"
#include "core/config/names.h"
#include "core/config/options.h"
#include "sdk/support/buffer.h"
#include "sdk/support/files.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

/* An alias can point at its own ancestor, or at a tree of aliases, so the walk is bounded. */
enum { MAX_DEPTH = 12, MAX_KEYS = 10000, KEY_SIZE = 256 };

typedef struct config {
    const char *path;
    yaml_document_t document;
    options *found;
    options *named; /* The keys of the present document. */
    size_t keys, documents;
} config;

static int spells_null(const char *text)
{
    return *text == '\0' || names_include("~|null|Null|NULL", '|', text);
}

static levin_status refuse(const config *file, const yaml_node_t *node, const char *problem,
                           levin_error *error)
{
    return levin_fail(error, LEVIN_INVALID, "%s, line %zu: %s.", file->path,
                      node->start_mark.line + 1, problem);
}

/* NULL unless the node is text without a zero byte. */
static const char *text_of(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

static levin_status join_items(config *file, const yaml_node_t *list, buffer *text,
                               levin_error *error)
{
    const yaml_node_item_t *items = list->data.sequence.items.start;
    const ptrdiff_t count = list->data.sequence.items.top - items;
    for (ptrdiff_t i = 0; i < count; i++) {
        const yaml_node_t *node = yaml_document_get_node(&file->document, items[i]);
        const char *item = text_of(node);
        if (!item || strchr(item, ','))
            return refuse(file, node, "a list's items must be plain values without commas", error);
        /* A lone item keeps its comma: --devices=2, is a list, where --devices=2 is a count. */
        LEVIN_TRY(buffer_printf(text, error, "%s%s", item, i + 1 < count || count == 1 ? "," : ""));
    }
    return LEVIN_OK;
}

static levin_status read_value(config *file, const char *name, const yaml_node_t *node,
                               levin_error *error)
{
    if (options_get(file->named, name)->text)
        return levin_fail(error, LEVIN_INVALID, "%s, line %zu: %s is given twice.", file->path,
                          node->start_mark.line + 1, name);
    LEVIN_TRY(options_set(file->named, name, "", LEVIN_FROM_USER, error));
    if (node->type == YAML_SEQUENCE_NODE) {
        buffer list = {0};
        levin_status status = join_items(file, node, &list, error);
        if (status == LEVIN_OK)
            status =
                options_set(file->found, name, list.data ? list.data : "", LEVIN_FROM_USER, error);
        buffer_free(&list);
        return status;
    }
    const char *text = text_of(node);
    if (!text)
        return refuse(file, node, "a value cannot hold a zero byte", error);
    if (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && spells_null(text))
        text = lightning_keeps_null(name) ? "null" : NULL;
    return options_set(file->found, name, text, LEVIN_FROM_USER, error);
}

static bool holds_mapping(config *file, const yaml_node_t *list)
{
    for (const yaml_node_item_t *item = list->data.sequence.items.start;
         item < list->data.sequence.items.top; item++)
        if (yaml_document_get_node(&file->document, *item)->type == YAML_MAPPING_NODE)
            return true;
    return false;
}

/* Takes back what earlier documents have under `name` and `suffix`. */
static levin_status forget(config *file, const char *name, const char *suffix, levin_error *error)
{
    char prefix[KEY_SIZE + 16];
    (void)snprintf(prefix, sizeof prefix, "%s%s", name, suffix);
    if (options_first_under(file->named, prefix))
        return LEVIN_OK;
    for (const char *key = NULL; (key = options_first_under(file->found, prefix));)
        LEVIN_TRY(options_set(file->found, key, NULL, LEVIN_FROM_USER, error));
    return LEVIN_OK;
}

static levin_status read_node(config *file, const char *name, const yaml_node_t *node, int depth,
                              levin_error *error);

/* `name` is empty for the root. */
static levin_status read_mapping(config *file, const char *name, const yaml_node_t *mapping,
                                 int depth, levin_error *error)
{
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(&file->document, pair->key);
        const char *word = text_of(key);
        char inner[KEY_SIZE];
        if (!word || !*word ||
            snprintf(inner, sizeof inner, "%s%s%s", name, *name ? "." : "", word) >= KEY_SIZE)
            return refuse(file, key, "a key must be an option's name", error);
        LEVIN_TRY(read_node(file, inner, yaml_document_get_node(&file->document, pair->value),
                            depth + 1, error));
    }
    return LEVIN_OK;
}

/* A list of mappings, such as LightningCLI's callbacks, becomes the keys NAME[0], NAME[1], ... */
static levin_status read_items(config *file, const char *name, const yaml_node_t *list, int depth,
                               levin_error *error)
{
    const yaml_node_item_t *items = list->data.sequence.items.start;
    LEVIN_TRY(options_set(file->found, name, NULL, LEVIN_FROM_USER, error));
    for (int i = 0; items + i < list->data.sequence.items.top; i++) {
        char inner[KEY_SIZE + 16];
        (void)snprintf(inner, sizeof inner, "%s[%d]", name, i);
        LEVIN_TRY(read_node(file, inner, yaml_document_get_node(&file->document, items[i]),
                            depth + 1, error));
    }
    return LEVIN_OK;
}

static levin_status read_node(config *file, const char *name, const yaml_node_t *node, int depth,
                              levin_error *error)
{
    if (depth > MAX_DEPTH || ++file->keys > MAX_KEYS)
        return refuse(file, node, "the options are too many, or nested too deeply", error);
    /* A later document replaces a list or a class whole. */
    if (file->documents > 1)
        LEVIN_TRY(forget(file, name, "[", error));
    if (node->type == YAML_MAPPING_NODE)
        return read_mapping(file, name, node, depth, error);
    if (file->documents > 1) {
        LEVIN_TRY(forget(file, name, ".class_path", error));
        LEVIN_TRY(forget(file, name, ".init_args.", error));
    }
    if (node->type == YAML_SEQUENCE_NODE && holds_mapping(file, node))
        return read_items(file, name, node, depth, error);
    return read_value(file, name, node, error);
}

static levin_status read_root(config *file, const yaml_node_t *root, levin_error *error)
{
    file->documents++;
    if (root->type != YAML_MAPPING_NODE)
        return refuse(file, root, "expected lines of the form 'option: value'", error);
    return read_mapping(file, "", root, 0, error);
}

/* Later documents of a file win over earlier ones. */
static levin_status read_documents(config *file, yaml_parser_t *parser, levin_error *error)
{
    for (int more = 1; more;) {
        if (!yaml_parser_load(parser, &file->document))
            return levin_fail(error, LEVIN_INVALID, "%s, line %zu: not valid YAML: %s.", file->path,
                              parser->problem_mark.line + 1,
                              parser->problem ? parser->problem : "out of memory");
        const yaml_node_t *root = yaml_document_get_root_node(&file->document);
        const int empty = !root || (text_of(root) && spells_null(text_of(root)));
        levin_status status = options_create(&file->named, error);
        if (status == LEVIN_OK && !empty)
            status = read_root(file, root, error);
        options_destroy(file->named);
        more = root != NULL;
        yaml_document_delete(&file->document);
        LEVIN_TRY(status);
    }
    return LEVIN_OK;
}

static levin_status read_file(config *file, levin_error *error)
{
    yaml_parser_t parser;
    FILE *stream = fopen(file->path, "re");
    if (!stream)
        return file_fail(error, LEVIN_INVALID, "read", file->path);
    levin_status status = yaml_parser_initialize(&parser) ? LEVIN_OK : out_of_memory(error);
    if (status == LEVIN_OK) {
        yaml_parser_set_input_file(&parser, stream);
        status = read_documents(file, &parser, error);
        if (ferror(stream))
            status = file_fail(error, LEVIN_INVALID, "read", file->path);
        yaml_parser_delete(&parser);
    }
    (void)fclose(stream);
    return status;
}

static levin_status merge(options *self, const config *file, levin_error *error)
{
    const char *name = NULL;
    for (size_t i = 0; (name = options_name(file->found, i)); i++) {
        if (options_get(self, name)->source == LEVIN_FROM_USER)
            continue;
        levin_error reason;
        const levin_status status =
            options_set(self, name, options_get(file->found, name)->text, LEVIN_FROM_USER, &reason);
        if (status != LEVIN_OK)
            return levin_fail(error, status, "%s: %.800s", file->path, reason.message);
    }
    return LEVIN_OK;
}

levin_status options_load(options *self, const char *path, levin_error *error)
{
    config file = {.path = path};
    LEVIN_TRY(options_create(&file.found, error));
    levin_status status = read_file(&file, error);
    if (status == LEVIN_OK)
        status = lightning_translate(file.found, self, error);
    if (status == LEVIN_OK)
        status = merge(self, &file, error);
    options_destroy(file.found);
    return status;
}

/* Returns the new node, or 0. */
static int add_text(yaml_document_t *document, const char *text)
{
    const yaml_scalar_style_t style =
        spells_null(text) ? YAML_SINGLE_QUOTED_SCALAR_STYLE : YAML_ANY_SCALAR_STYLE;
    int node = yaml_document_add_scalar(document, NULL, (yaml_char_t *)text, -1, style);
    if (node)
        return node;
    /* YAML cannot hold bytes that are not UTF-8, and such a prompt should not end a run. */
    char *ascii = name_to_ascii(text);
    node = ascii ? yaml_document_add_scalar(document, NULL, (yaml_char_t *)ascii, -1, style) : 0;
    free(ascii);
    return node;
}

static int fill_document(const options *self,
                         int (*wanted)(const char *name, const levin_value *value),
                         yaml_document_t *document)
{
    const int root = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    const char *name = NULL;
    for (size_t i = 0; root && (name = options_name(self, i)); i++) {
        const levin_value *value = options_get(self, name);
        if (!value->text || (wanted && !wanted(name, value)))
            continue;
        const char *given = options_given(self, name);
        const char *plain = given && text_is_utf8(given) ? given : value->text;
        buffer encoded = {0};
        levin_error ignored;
        const int key = options_encode(self, name, plain, &encoded, &ignored) == LEVIN_OK
                            ? add_text(document, name)
                            : 0;
        const int text = key ? add_text(document, encoded.data) : 0;
        buffer_free(&encoded);
        if (!key || !text || !yaml_document_append_mapping_pair(document, root, key, text))
            return 0;
    }
    return root;
}

typedef struct output {
    const levin_sink *sink;
    levin_error *error;
    levin_status status;
} output;

static int write_output(void *context, unsigned char *bytes, size_t size)
{
    output *out = context;
    out->status = out->sink->write(out->sink->context, bytes, size, out->error);
    return out->status == LEVIN_OK;
}

levin_status options_write_yaml(const options *self,
                                int (*wanted)(const char *name, const levin_value *value),
                                const levin_sink *sink, levin_error *error)
{
    yaml_document_t document;
    yaml_emitter_t emitter;
    if (!yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1))
        return out_of_memory(error);
    if (!fill_document(self, wanted, &document) || !yaml_emitter_initialize(&emitter)) {
        yaml_document_delete(&document);
        return out_of_memory(error);
    }
    output out = {sink, error, LEVIN_OK};
    yaml_emitter_set_output(&emitter, write_output, &out);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);
    /* Dumping frees the document, whether or not it succeeds. */
    const int done = yaml_emitter_dump(&emitter, &document) && yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
    return done || out.status != LEVIN_OK ? out.status : out_of_memory(error);
}
