#include "plugins/hubs/hf/repository.h"

#include "plugins/hubs/hf/download.h"
#include "sdk/support/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static levin_status cache_path(char path[PATH_MAX], const repository *self, const char *area,
                               const char *name, levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(path_join(folder, self->folder, area, error));
    return path_join(path, folder, name, error);
}

static levin_status set_commit(repository *self, const char *commit, levin_error *error)
{
    memcpy(self->commit, commit, sizeof self->commit);
    return cache_path(self->snapshot, self, "snapshots", commit, error);
}

/* Leaves `commit` empty if the cache has no sound one. */
static void read_ref(const char *path, char commit[SHA1_DIGITS + 1])
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    memset(commit, 0, SHA1_DIGITS + 1);
    if (file < 0 || read(file, commit, SHA1_DIGITS) != SHA1_DIGITS || !is_commit(commit))
        commit[0] = '\0';
    if (file >= 0)
        close(file);
}

levin_status repository_open(repository *self, http_client *client, const char *cache,
                             const char *name, const char *revision, levin_error *error)
{
    *self = (repository){client, name, revision};
    if (!is_repository(name) || !is_revision(revision))
        return levin_fail(error, LEVIN_INVALID,
                          "'%.200s' at '%.200s' is not a model on the hub. Write hf:ORG/NAME or "
                          "hf:ORG/NAME@REVISION, as in hf:HuggingFaceTB/SmolLM2-135M-Instruct.",
                          name, revision);
    char own[MAX_NAME + 16], path[PATH_MAX], commit[SHA1_DIGITS + 1];
    const char *slash = strchr(name, '/');
    (void)snprintf(own, sizeof own, "models--%.*s%s%s", (int)strcspn(name, "/"), name,
                   slash ? "--" : "", slash ? slash + 1 : "");
    LEVIN_TRY(path_join(self->folder, cache, own, error));
    LEVIN_TRY(path_join(path, cache, ".locks", error));
    LEVIN_TRY(path_join(self->locks, path, own, error));
    if (is_commit(revision))
        return set_commit(self, revision, error);
    LEVIN_TRY(cache_path(path, self, "refs", revision, error));
    read_ref(path, commit);
    return !client && commit[0] ? set_commit(self, commit, error) : LEVIN_OK;
}

static levin_status make_parent(const char *path, levin_error *error)
{
    char parent[PATH_MAX];
    (void)snprintf(parent, sizeof parent, "%.*s", (int)(strrchr(path, '/') - path), path);
    return folder_make(parent, error);
}

levin_status repository_save_ref(const repository *self, levin_error *error)
{
    char path[PATH_MAX], known[SHA1_DIGITS + 1];
    LEVIN_TRY(cache_path(path, self, "refs", self->revision, error));
    read_ref(path, known);
    if (is_commit(self->revision) || strcmp(known, self->commit) == 0)
        return LEVIN_OK;
    LEVIN_TRY(make_parent(path, error));
    return file_replace(path, self->commit, SHA1_DIGITS, error);
}

static levin_status absence_path(char path[PATH_MAX], const repository *self, const char *file,
                                 levin_error *error)
{
    char folder[PATH_MAX];
    LEVIN_TRY(cache_path(folder, self, ".no_exist", self->commit, error));
    return path_join(path, folder, file, error);
}

/* The note only saves a request, so a cache that is read-only does without it. */
static void note_absence(const repository *self, const char *file)
{
    char path[PATH_MAX];
    levin_error ignored;
    if (access(self->snapshot, F_OK) == 0 && absence_path(path, self, file, &ignored) == LEVIN_OK &&
        make_parent(path, &ignored) == LEVIN_OK)
        (void)file_replace(path, "", 0, &ignored);
}

static levin_status make_url(const repository *self, const char *file, buffer *url,
                             levin_error *error)
{
    CURL *curl = self->client->curl;
    char *revision = curl_easy_escape(curl, self->commit[0] ? self->commit : self->revision, 0);
    char *escaped = curl_easy_escape(curl, file, 0);
    url->size = 0;
    const levin_status status =
        revision && escaped
            ? buffer_printf(url, error, "%s/%s/resolve/%s/%s", self->client->endpoint.data,
                            self->name, revision, escaped)
            : out_of_memory(error);
    curl_free(revision);
    curl_free(escaped);
    return status;
}

static levin_status explain_refusal(const repository *self, const http_response *response,
                                    levin_error *error)
{
    const char *code = response->facts.error_code;
    const char *advice = self->client->authorization
                             ? "check that the token in HF_TOKEN is valid, and gives access to it"
                             : "set HF_TOKEN to an access token of your account";
    if (strcmp(code, "GatedRepo") == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "hf:%s is gated. Accept its terms on its page of the hub, and %s.",
                          self->name, advice);
    if (strcmp(code, "RevisionNotFound") == 0)
        return levin_fail(error, LEVIN_INVALID, "hf:%s has no revision %s.", self->name,
                          self->revision);
    if (response->code == 401 || response->code == 403 || response->code == 404)
        return levin_fail(error, LEVIN_INVALID,
                          "the hub has no model %s that you may read (HTTP status %ld). Check the "
                          "name. If it is private or gated, %s.",
                          self->name, response->code, advice);
    return levin_fail(error, LEVIN_FAILED, "the hub answers with HTTP status %ld for hf:%s.",
                      response->code, self->name);
}

/* A mirror may give no error code, and no commit with its 404. */
static levin_status look_up(repository *self, const char *url, file_facts *facts, bool *exists,
                            levin_error *error)
{
    http_response response = {0};
    levin_error cause;
    const levin_status status = http_head(self->client, url, &response, &cause);
    if (status != LEVIN_OK)
        return levin_fail(error, status, "cannot reach the hub for hf:%s: %.600s%s", self->name,
                          cause.message,
                          status != LEVIN_FAILED
                              ? ""
                              : ". On a machine without the network, share or copy the cache of "
                                "one that has it, and set HF_HUB_OFFLINE=1.");
    *facts = response.facts;
    *exists = response.code < 400;
    const bool lacks_file =
        response.code == 404 &&
        (!facts->error_code[0] || strcmp(facts->error_code, "EntryNotFound") == 0);
    if (!*exists && !lacks_file)
        return explain_refusal(self, &response, error);
    if (*exists && (!facts->commit[0] || !facts->etag[0] || facts->size < 0 ||
                    (response.code != 200 && !facts->has_linked_size)))
        return levin_fail(error, LEVIN_FAILED,
                          "the answer for hf:%s lacks a sound commit, checksum or size, so it is "
                          "not the hub's. Check HF_ENDPOINT, and any proxy.",
                          self->name);
    self->has_answered = true;
    return facts->commit[0] && !self->commit[0] ? set_commit(self, facts->commit, error) : LEVIN_OK;
}

static levin_status link_blob(const repository *self, const char *file, const char *etag,
                              levin_error *error)
{
    char path[PATH_MAX], target[PATH_MAX];
    LEVIN_TRY(path_join(path, self->snapshot, file, error));
    LEVIN_TRY(path_join(target, "../../blobs", etag, error));
    LEVIN_TRY(folder_make(self->snapshot, error));
    if (symlink(target, path) != 0 && (errno != EEXIST || access(path, F_OK) != 0))
        return file_fail(error, LEVIN_FAILED, "make the link", path);
    return LEVIN_OK;
}

static levin_status fetch_from_hub(repository *self, const char *file, buffer *url, bool *exists,
                                   levin_error *error)
{
    char title[512], blobs[PATH_MAX];
    (void)snprintf(title, sizeof title, "%s/%s", self->name, file);
    LEVIN_TRY(path_join(blobs, self->folder, "blobs", error));
    download_request request = {title, NULL, blobs, self->locks};
    LEVIN_TRY(make_url(self, file, url, error));
    LEVIN_TRY(look_up(self, url->data, &request.facts, exists, error));
    if (!*exists) {
        note_absence(self, file);
        return LEVIN_OK;
    }
    /* The branch may move on meanwhile, so the download names the commit. */
    LEVIN_TRY(make_url(self, file, url, error));
    request.url = url->data;
    LEVIN_TRY(download_blob(self->client, &request, error));
    return link_blob(self, file, request.facts.etag, error);
}

levin_status repository_fetch(repository *self, const char *file, bool *exists, levin_error *error)
{
    char present[PATH_MAX], absent[PATH_MAX];
    *exists = false;
    if (self->commit[0]) {
        LEVIN_TRY(path_join(present, self->snapshot, file, error));
        LEVIN_TRY(absence_path(absent, self, file, error));
        *exists = access(present, F_OK) == 0;
        if (*exists || access(absent, F_OK) == 0)
            return LEVIN_OK;
    }
    buffer url = {0};
    const levin_status status =
        self->client ? fetch_from_hub(self, file, &url, exists, error) : LEVIN_OK;
    buffer_free(&url);
    return status;
}
