#include "core/registry/note.h"

#include "core/config/names.h"

#include <errno.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

enum { MAX_SEGMENTS = 128, MAX_NOTE_BYTES = 16384 };

/* The linker's name for the header of the object that holds this code. A plugin must match it. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

typedef struct elf_file {
    int descriptor;
    uint64_t size;
} elf_file;

static levin_status check_range(const elf_file *file, uint64_t offset, uint64_t size,
                                levin_error *error)
{
    if (offset <= file->size && size <= file->size - offset)
        return LEVIN_OK;
    return levin_fail(error, LEVIN_INVALID,
                      "it is truncated: its headers point past its %llu bytes",
                      (unsigned long long)file->size);
}

static levin_status read_range(const elf_file *file, uint64_t offset, void *data, size_t size,
                               levin_error *error)
{
    LEVIN_TRY(check_range(file, offset, size, error));
    ssize_t count = 0;
    do
        count = pread(file->descriptor, data, size, (off_t)offset);
    while (count < 0 && errno == EINTR);
    if (count < 0)
        return levin_fail(error, LEVIN_INVALID, "it cannot be read: %s", strerror(errno));
    if ((size_t)count != size)
        return levin_fail(error, LEVIN_INVALID, "it was truncated while being read");
    return LEVIN_OK;
}

static levin_status read_header(const elf_file *file, ElfW(Ehdr) * header, levin_error *error)
{
    const size_t present = file->size < sizeof *header ? file->size : sizeof *header;
    LEVIN_TRY(read_range(file, 0, header, present, error));
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return levin_fail(error, LEVIN_INVALID, "it is not an ELF shared object");
    LEVIN_TRY(check_range(file, 0, sizeof *header, error));
    if (header->e_ident[EI_CLASS] != own_header.e_ident[EI_CLASS] ||
        header->e_ident[EI_DATA] != own_header.e_ident[EI_DATA] ||
        header->e_machine != own_header.e_machine)
        return levin_fail(error, LEVIN_INVALID,
                          "it was built for another kind of machine (ELF class %d, machine %d)",
                          header->e_ident[EI_CLASS], header->e_machine);
    if (header->e_type != ET_DYN)
        return levin_fail(error, LEVIN_INVALID, "it is not a shared object; link it with -shared");
    if (header->e_phentsize != sizeof(ElfW(Phdr)) || header->e_phnum > MAX_SEGMENTS)
        return levin_fail(error, LEVIN_INVALID, "its table of segments is damaged");
    return LEVIN_OK;
}

static uint64_t round_up(uint64_t size, uint64_t alignment)
{
    return (size + alignment - 1) / alignment * alignment;
}

/* Counts Levin's notes in one segment, and copies the last. A later ABI may make it longer. */
static int find_notes(const unsigned char *notes, uint64_t size, uint64_t alignment,
                      levin_identity *identity)
{
    int found = 0;
    for (uint64_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        ElfW(Nhdr) note;
        memcpy(&note, notes + at, sizeof note);
        const uint64_t body = round_up(at + sizeof note + note.n_namesz, alignment);
        if (body + note.n_descsz > size)
            break;
        if (note.n_type == LEVIN_ELF_NOTE_TYPE && note.n_namesz == sizeof LEVIN_ELF_NOTE_OWNER &&
            memcmp(notes + at + sizeof note, LEVIN_ELF_NOTE_OWNER, sizeof LEVIN_ELF_NOTE_OWNER) ==
                0) {
            memcpy(identity, notes + body,
                   note.n_descsz < sizeof *identity ? note.n_descsz : sizeof *identity);
            found++;
        }
        at = round_up(body + note.n_descsz, alignment);
    }
    return found;
}

static levin_status read_segment(const elf_file *file, const ElfW(Phdr) * segment,
                                 levin_identity *identity, int *found, levin_error *error)
{
    if (segment->p_filesz == 0)
        return LEVIN_OK;
    LEVIN_TRY(check_range(file, segment->p_offset, segment->p_filesz, error));
    if (segment->p_type != PT_NOTE)
        return LEVIN_OK;
    unsigned char notes[MAX_NOTE_BYTES];
    const size_t size = segment->p_filesz < sizeof notes ? segment->p_filesz : sizeof notes;
    LEVIN_TRY(read_range(file, segment->p_offset, notes, size, error));
    *found += find_notes(notes, size, segment->p_align == 8 ? 8 : 4, identity);
    return LEVIN_OK;
}

static levin_status vet(const elf_file *file, levin_identity *identity, levin_error *error)
{
    ElfW(Ehdr) header = {0};
    ElfW(Phdr) segments[MAX_SEGMENTS];
    LEVIN_TRY(read_header(file, &header, error));
    LEVIN_TRY(read_range(file, header.e_phoff, segments, header.e_phnum * sizeof *segments, error));
    int found = 0;
    for (int i = 0; i < header.e_phnum; i++)
        LEVIN_TRY(read_segment(file, &segments[i], identity, &found, error));
    /* The section table is last in the file, so its absence reveals a truncated copy. */
    LEVIN_TRY(
        check_range(file, header.e_shoff, (uint64_t)header.e_shnum * header.e_shentsize, error));
    if (found == 0)
        return levin_fail(error, LEVIN_INVALID,
                          "it is not a Levin plugin: it lacks the note that LEVIN_PLUGIN adds");
    if (found > 1)
        return levin_fail(error, LEVIN_INVALID, "it uses LEVIN_PLUGIN %d times, not once", found);
    return identity_check(identity, error);
}

/* An identity's text is printed to terminals, so it may not hold control characters. */
static void tidy(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = '?';
}

levin_status note_read(int descriptor, uint64_t size, levin_identity *identity, levin_error *error)
{
    const elf_file file = {descriptor, size};
    memset(identity, 0, sizeof *identity);
    const levin_status status = vet(&file, identity, error);
    tidy(identity->name, sizeof identity->name);
    tidy(identity->aliases, sizeof identity->aliases);
    tidy(identity->version, sizeof identity->version);
    tidy(identity->summary, sizeof identity->summary);
    return status;
}

#define ENDS(text) (memchr(text, 0, sizeof(text)) != NULL)

levin_status identity_check(const levin_identity *identity, levin_error *error)
{
    if (identity->abi_major != LEVIN_ABI_MAJOR || identity->abi_minor > LEVIN_ABI_MINOR)
        return levin_fail(error, LEVIN_INVALID,
                          "it needs %s plugin ABI, %d.%d, than this Levin's %d.%d; rebuild it "
                          "against this Levin's headers",
                          identity->abi_major < LEVIN_ABI_MAJOR ? "an older" : "a newer",
                          identity->abi_major, identity->abi_minor, LEVIN_ABI_MAJOR,
                          LEVIN_ABI_MINOR);
    if (identity->kind < LEVIN_KIND_ENVIRONMENT || identity->kind > LEVIN_KIND_SCHEDULE)
        return levin_fail(error, LEVIN_INVALID, "its kind, %d, is none of LEVIN_KIND_*",
                          identity->kind);
    if (!ENDS(identity->name) || !ENDS(identity->aliases) || !ENDS(identity->version) ||
        !ENDS(identity->summary))
        return levin_fail(error, LEVIN_INVALID,
                          "its name, aliases, version or summary is too long for levin_identity");
    if (!name_is_plain(identity->name))
        return levin_fail(error, LEVIN_INVALID,
                          "its name is not made of letters, digits, '-' and '_' alone");
    return LEVIN_OK;
}
