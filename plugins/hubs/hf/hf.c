/* The Hugging Face hub: which files a model needs, and the environment variables of
 * `huggingface_hub`, whose cache this shares. */
#include "plugins/common/plugin.h"
#include "plugins/hubs/hf/repository.h"
#include "sdk/support/files.h"
#include "sdk/support/model_folder.h"

#include <config.h>
#include <levin/hub.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define SPACES " \t\r\n"

static const double DEFAULT_TIMEOUT = 30;

static const char *const SMALL_FILES[] = {MODEL_FOLDER_CONFIG,     "tokenizer.json",
                                          "tokenizer_config.json", "special_tokens_map.json",
                                          "chat_template.jinja",   "generation_config.json"};

static const levin_option options[] = {
    {"download", LEVIN_OPTION_BOOLEAN, "false",
     "Fetch the weights also for `plan`, so that later runs need no network"},
};

/* NULL for a variable that is unset or empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_offline(void)
{
    static const char *const truths[] = {"1", "true", "yes", "on"};
    const char *value = variable("HF_HUB_OFFLINE");
    value = value ? value : variable("TRANSFORMERS_OFFLINE");
    for (size_t i = 0; value && i < LEVIN_COUNT(truths); i++)
        if (strcasecmp(value, truths[i]) == 0)
            return true;
    return false;
}

/* Batch systems and containers set variables without a shell, which leaves a tilde in them. */
static levin_status expand(char path[PATH_MAX], const char *value, levin_error *error)
{
    if (strncmp(value, "~/", 2) != 0)
        return path_join(path, "", value, error);
    if (!variable("HOME"))
        return levin_fail(error, LEVIN_INVALID, "HOME is not set. Set HF_HOME to a folder.");
    return path_join(path, variable("HOME"), value + 2, error);
}

/* The path in a variable or, by default, `name` in HF_HOME. */
static levin_status locate(char path[PATH_MAX], const char *own, const char *name,
                           levin_error *error)
{
    char home[PATH_MAX], caches[PATH_MAX];
    if (variable(own))
        return expand(path, variable(own), error);
    if (variable("HF_HOME")) {
        LEVIN_TRY(expand(home, variable("HF_HOME"), error));
    } else {
        const char *given = variable("XDG_CACHE_HOME");
        LEVIN_TRY(expand(caches, given ? given : "~/.cache", error));
        LEVIN_TRY(path_join(home, caches, "huggingface", error));
    }
    return path_join(path, home, name, error);
}

/* HF_TOKEN, or else the file that `hf auth login` writes. Either may end in a line end. */
static levin_status read_token(buffer *token, levin_error *error)
{
    char path[PATH_MAX];
    levin_error ignored;
    const levin_sink sink = buffer_sink(token);
    if (variable("HF_TOKEN"))
        LEVIN_TRY(buffer_printf(token, error, "%s", variable("HF_TOKEN")));
    else if (locate(path, "HF_TOKEN_PATH", "token", &ignored) == LEVIN_OK)
        (void)file_read_all(path, &sink, &ignored);
    while (token->size > 0 && strchr(SPACES, token->data[token->size - 1]))
        token->data[--token->size] = '\0';
    return LEVIN_OK;
}

static levin_status open_client(const levin_host *host, http_client *client, levin_error *error)
{
    const char *endpoint = variable("HF_ENDPOINT"), *given = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    const double asked = given ? strtod(given, NULL) : 0,
                 most = host->run_option(host, "timeout")->real;
    const double timeout = asked > 0 ? asked : DEFAULT_TIMEOUT;
    buffer token = {0};
    levin_status status = read_token(&token, error);
    if (status == LEVIN_OK)
        status = http_open(client, host, endpoint ? endpoint : DEFAULT_ENDPOINT, token.data,
                           timeout < most ? timeout : most, error);
    buffer_free(&token);
    return status;
}

static levin_status refuse_missing(const repository *model, const char *what, levin_error *error)
{
    if (model->client)
        return levin_fail(error, LEVIN_INVALID, "the hub has no %.300s for hf:%s@%s. %s", what,
                          model->name, model->revision,
                          model->commit[0] ? "Levin reads weights in no other format."
                                           : "Check the name and the revision.");
    return levin_fail(
        error, LEVIN_INVALID,
        "HF_HUB_OFFLINE is set, and %s lacks the %.300s of hf:%s@%s. On a machine with "
        "the network and this cache, run: levin plan --model=hf:%s@%s --hub.download",
        model->folder, what, model->name, model->revision, model->name, model->revision);
}

static levin_status fetch_weights(repository *model, levin_error *error)
{
    bool exists = false;
    LEVIN_TRY(repository_fetch(model, MODEL_FOLDER_WEIGHTS, &exists, error));
    if (exists)
        return LEVIN_OK;
    LEVIN_TRY(repository_fetch(model, MODEL_FOLDER_INDEX, &exists, error));
    if (!exists)
        return refuse_missing(model, "safetensors weights", error);
    json_t *shards = NULL;
    levin_status status = model_folder_list_shards(model->snapshot, &shards, error);
    for (void *at = json_object_iter(shards); at && status == LEVIN_OK;
         at = json_object_iter_next(shards, at)) {
        status = repository_fetch(model, json_object_iter_key(at), &exists, error);
        if (status == LEVIN_OK && !exists)
            status = refuse_missing(model, json_object_iter_key(at), error);
    }
    json_decref(shards);
    return status;
}

static levin_status fetch_files(repository *model, levin_fetch *fetch, levin_error *error)
{
    bool any = false;
    for (size_t i = 0; i < LEVIN_COUNT(SMALL_FILES); i++) {
        bool exists = false;
        LEVIN_TRY(repository_fetch(model, SMALL_FILES[i], &exists, error));
        any |= exists;
    }
    if (!any) {
        model->commit[0] = '\0';
        return refuse_missing(model, "config.json or tokenizer.json", error);
    }
    if (fetch->wants_weights)
        LEVIN_TRY(fetch_weights(model, error));
    (void)snprintf(fetch->folder, sizeof fetch->folder, "%s", model->snapshot);
    (void)snprintf(fetch->commit, sizeof fetch->commit, "%s", model->commit);
    return repository_save_ref(model, error);
}

/* `client` is NULL to use the cache alone. */
static levin_status fetch_through(http_client *client, repository *model, levin_fetch *fetch,
                                  levin_error *error)
{
    char cache[PATH_MAX];
    LEVIN_TRY(locate(cache, "HF_HUB_CACHE", "hub", error));
    LEVIN_TRY(repository_open(model, client, cache, fetch->name,
                              fetch->revision ? fetch->revision : "main", error));
    return fetch_files(model, fetch, error);
}

static levin_status fetch_online(const levin_host *host, http_client *client, levin_fetch *fetch,
                                 levin_error *error)
{
    repository model = {0};
    LEVIN_TRY(open_client(host, client, error));
    const levin_status status = fetch_through(client, &model, fetch, error);
    levin_error ignored;
    if ((status != LEVIN_FAILED && status != LEVIN_INVALID) || model.has_answered ||
        fetch_through(NULL, &model, fetch, &ignored) != LEVIN_OK)
        return status;
    levin_say(host, LEVIN_WARNING, "using the cache's hf:%s@%s: %.600s", fetch->name, fetch->commit,
              error->message);
    return LEVIN_OK;
}

static levin_status fetch_model(void *self, levin_fetch *fetch, levin_error *error)
{
    const levin_host *host = self;
    fetch->wants_weights |= (int32_t)host->option(host, "download")->integer;
    if (is_offline())
        return fetch_through(NULL, &(repository){0}, fetch, error);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return levin_fail(error, LEVIN_FAILED, "libcurl failed to start.");
    http_client client = {0};
    const levin_status status = fetch_online(host, &client, fetch, error);
    http_close(&client);
    curl_global_cleanup();
    return status;
}

static const levin_hub hub = {sizeof hub, fetch_model};
DEFINE_PLUGIN(hub, WITH_OPTIONS(options));

LEVIN_PLUGIN(plugin, LEVIN_KIND_HUB, "hf", "", PACKAGE_VERSION, 0,
             "The Hugging Face hub, for --model=hf:ORG/NAME[@REVISION]");
