// A callback in C++17 that uses the headers' macros, and logs how many steps it has seen.
#include <levin/callback.h>
#include <new>

namespace
{

struct counter {
    const levin_host *host;
    double steps;
};

levin_status create(const levin_host *host, void **self, levin_error *error)
{
    *self = new (std::nothrow) counter{host, 0};
    if (!*self)
        return levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
    return LEVIN_OK;
}

levin_status on_event(void *opaque, const levin_event *event, levin_error *error)
{
    auto *self = static_cast<counter *>(opaque);
    self->steps += event->kind == LEVIN_EVENT_STEP_END;
    if (event->kind == LEVIN_EVENT_LOG)
        LEVIN_TRY(self->host->log(self->host, "steps_seen", self->steps, 1, error));
    return LEVIN_OK;
}

constexpr levin_callback table = {sizeof table, nullptr, on_event, nullptr, 0, 0, nullptr, nullptr};

const levin_plugin plugin = [] {
    levin_plugin made{};
    made.struct_size = sizeof made;
    made.table = &table;
    made.create = create;
    made.destroy = [](void *self) { delete static_cast<counter *>(self); };
    return made;
}();

} // namespace

LEVIN_PLUGIN(plugin, LEVIN_KIND_CALLBACK, "in_cxx", "", "1.0", 0, "Counts steps");
