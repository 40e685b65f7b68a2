/* The collective for ranks on several machines that no MPI launcher started: Gloo over TCP. */
#include "plugins/collectives/common/receive_buffer.h"
#include "sdk/support/clock.h"

#include <config.h>
#include <levin/collective.h>

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/gather.h>
#include <gloo/math.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ifaddrs.h>
#include <system_error>
#include <thread>

namespace
{

using namespace std::chrono_literals;

/* Gloo's own timeout would count the time for which the job is suspended, so the watchdog keeps the
 * deadline instead. This is about the most that Gloo can pass on as an int of milliseconds. */
constexpr std::chrono::milliseconds no_timeout = 500h;

/* Up to this many bytes, every rank sends its numbers to every other: one trip, not a ring's 2N. */
constexpr size_t small_sum = 1024;

/* Gloo leaks its own list of interfaces when it finds none of that name. */
bool has_address(const std::string &interface)
{
    ifaddrs *all = nullptr;
    if (getifaddrs(&all) != 0)
        return true;
    const ifaddrs *each = all;
    while (each &&
           !(interface == each->ifa_name && each->ifa_addr &&
             (each->ifa_addr->sa_family == AF_INET || each->ifa_addr->sa_family == AF_INET6)))
        each = each->ifa_next;
    const bool found = each != nullptr;
    freeifaddrs(all);
    return found;
}

/* PyTorch spreads its operations over all the interfaces that the variable lists. Levin runs one
 * exchange at a time, so it takes the first. */
std::string interface_from_variable()
{
    const char *list = std::getenv("GLOO_SOCKET_IFNAME");
    return list ? std::string(list, std::strcspn(list, ",")) : "";
}

/* Connections to all other ranks. `connect` is a separate call, so that it can be interrupted. */
class full_mesh : public gloo::Context
{
  public:
    full_mesh(const levin_peers &peers, const gloo::transport::tcp::attr &where)
        : gloo::Context(peers.rank, peers.size)
    {
        device_ = gloo::transport::tcp::CreateDevice(where);
        transportContext_ = device_->createContext(rank, size);
        transportContext_->setTimeout(no_timeout);
        setTimeout(no_timeout);
        for (int other = 0; other < size; other++)
            if (other != rank)
                transportContext_->createPair(other);
    }

    levin_status connect(const levin_peers *peers, levin_error *error)
    {
        for (int other = 0; other < size; other++) {
            if (other == rank)
                continue;
            const std::vector<char> address = getPair(other)->address().bytes();
            LEVIN_TRY(peers->set(peers, key(rank, other).c_str(), {address.data(), address.size()},
                                 error));
        }
        for (int other = 0; other < size; other++) {
            if (other == rank)
                continue;
            std::vector<char> address(gloo::transport::Address::kMaxByteSize);
            uint64_t length = address.size();
            LEVIN_TRY(peers->get(peers, key(other, rank).c_str(), address.data(), &length, error));
            address.resize(length);
            getPair(other)->connect(address);
        }
        return LEVIN_OK;
    }

    /* Gloo has no call to cancel with. But a wait that times out closes all its connections and
     * fails every other wait, so this starts a wait with a timeout of zero. */
    void interrupt() noexcept
    {
        try {
            createUnboundBuffer(nullptr, 0)->waitRecv(0ms);
        } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): that is the timeout.
        }
    }

  private:
    static std::string key(int from, int to)
    {
        return std::to_string(from) + "-" + std::to_string(to);
    }
};

class gloo_backend
{
  public:
    explicit gloo_backend(const levin_host *given) : host(given)
    {
    }

    ~gloo_backend()
    {
        if (watchdog.joinable()) {
            {
                const std::lock_guard<std::mutex> held(lock);
                closing = true;
            }
            woken.notify_one();
            watchdog.join();
        }
        receive_buffer_free(&received);
    }

    levin_status open(const levin_peers *peers, levin_error *error)
    {
        if (peers->size == 1)
            return LEVIN_OK;
        gloo::transport::tcp::attr where;
        const char *option = host->option(host, "interface")->text;
        where.iface = option ? option : interface_from_variable();
        const char *transport = std::getenv("GLOO_DEVICE_TRANSPORT");
        if (transport && *transport && std::strcmp(transport, "TCP") != 0)
            levin_say(host, LEVIN_WARNING,
                      "GLOO_DEVICE_TRANSPORT=%s is ignored: Levin uses Gloo over plain TCP.",
                      transport);
        if (where.iface.empty())
            where.hostname = peers->local_address ? peers->local_address : "127.0.0.1";
        if (!where.iface.empty() && !has_address(where.iface))
            return levin_fail(error, LEVIN_INVALID,
                              "Gloo cannot listen on %s: no interface of that name has an address. "
                              "`ip address` lists those for %s.",
                              where.iface.c_str(),
                              option ? "--collective.interface" : "GLOO_SOCKET_IFNAME");
        try {
            context = std::make_shared<full_mesh>(*peers, where);
            watchdog = std::thread(&gloo_backend::watch, this);
        } catch (const std::system_error &failure) {
            return levin_fail(error, LEVIN_FAILED, "cannot start a thread for Gloo: %s.",
                              failure.what());
        } catch (const std::exception &failure) {
            return levin_fail(error, LEVIN_INVALID,
                              "Gloo cannot listen on %s%s. Name a network interface with "
                              "--collective.interface. Gloo says: %s",
                              where.iface.c_str(), where.hostname.c_str(), failure.what());
        }
        return guarded([&] { return context->connect(peers, error); }, error);
    }

    levin_status exchange(const levin_exchange &request, levin_error *error)
    {
        if (!context || request.count == 0)
            return LEVIN_OK;
        return guarded([&] { return perform(request, error); }, error);
    }

    void abort()
    {
        aborted = true;
        woken.notify_one();
    }

  private:
    /* Interrupts repeatedly, since a new wait may begin after an interruption. */
    void watch()
    {
        std::unique_lock<std::mutex> held(lock);
        stopwatch waited = {};
        for (uint64_t watched = 0; !closing; woken.wait_for(held, 50ms)) {
            const uint64_t current = operation;
            if (current != watched)
                waited = {};
            watched = current;
            if (current == 0)
                continue;
            if (stopwatch_read(&waited) > host->run->timeout)
                timed_out = true;
            levin_error ignored;
            if (timed_out || aborted || host->check(host, &ignored) != LEVIN_OK)
                context->interrupt();
        }
    }

    template <typename Work> levin_status guarded(const Work &work, levin_error *error)
    {
        levin_status status = LEVIN_OK;
        operation = ++operations_begun;
        try {
            status = work();
        } catch (const std::exception &failure) {
            status = explain(failure.what(), error);
        }
        operation = 0;
        return status;
    }

    levin_status explain(const char *what, levin_error *error)
    {
        if (timed_out)
            return levin_fail(error, LEVIN_TIMEOUT,
                              "an exchange through Gloo did not end within %g s. If a rank is only "
                              "slow, raise --timeout.",
                              host->run->timeout);
        /* A connection closes because its rank has failed; the job will soon know which and why. */
        for (int turn = 0; turn < 100 && !aborted; turn++) {
            LEVIN_TRY(host->check(host, error));
            std::this_thread::sleep_for(10ms);
        }
        return levin_fail(error, LEVIN_ABORTED, "the connection to another rank broke: %s", what);
    }

    void all_to_all(char *from, char *to, size_t size)
    {
        gloo::AlltoallOptions options(context);
        options.setInput(from, size);
        options.setOutput(to, size);
        gloo::alltoall(options);
    }

    template <typename Real> void ring_sum(const levin_exchange &request)
    {
        gloo::AllreduceOptions options(context);
        options.setOutput(static_cast<Real *>(request.data), static_cast<size_t>(request.count));
        options.setReduceFunction(
            static_cast<void (*)(void *, const void *, const void *, size_t)>(&gloo::sum<Real>));
        gloo::allreduce(options);
    }

    levin_status all_reduce(const levin_exchange &request, size_t size, levin_error *error)
    {
        const int ranks = context->size;
        if (size <= small_sum) {
            LEVIN_TRY(receive_buffer_prepare(&received, 2 * ranks, size, error));
            for (int rank = 0; rank < ranks; rank++)
                std::memcpy(received.parts[ranks + rank], request.data, size);
            all_to_all(received.parts[ranks], received.parts[0], size * ranks);
            receive_buffer_sum(&received, request.type, ranks, static_cast<char *>(request.data));
        } else if (request.type == LEVIN_F32) {
            ring_sum<float>(request);
        } else {
            ring_sum<double>(request);
        }
        return LEVIN_OK;
    }

    levin_status perform(const levin_exchange &request, levin_error *error)
    {
        char *data = static_cast<char *>(request.data);
        const auto size = static_cast<size_t>(request.count * levin_type_size(request.type));
        const size_t part = size / context->size;
        char *mine = data + part * context->rank;
        if (request.kind == LEVIN_ALL_REDUCE)
            return all_reduce(request, size, error);
        if (request.kind == LEVIN_REDUCE_SCATTER) {
            LEVIN_TRY(receive_buffer_prepare(&received, context->size, part, error));
            all_to_all(data, received.parts[0], size);
            receive_buffer_sum(&received, request.type, context->size, mine);
        } else if (request.kind == LEVIN_ALL_GATHER) {
            gloo::AllgatherOptions options(context);
            options.setOutput(data, size);
            gloo::allgather(options);
        } else if (request.kind == LEVIN_GATHER) {
            gloo::GatherOptions options(context);
            if (request.root == context->rank) {
                /* Gloo copies the root's input to its place in the output, so they must differ. */
                LEVIN_TRY(receive_buffer_prepare(&received, 1, part, error));
                mine = static_cast<char *>(std::memcpy(received.parts[0], mine, part));
                options.setOutput(data, size);
            }
            options.setInput(mine, part);
            options.setRoot(request.root);
            gloo::gather(options);
        } else {
            gloo::BroadcastOptions options(context);
            options.setOutput(data, size);
            options.setRoot(request.root);
            gloo::broadcast(options);
        }
        return LEVIN_OK;
    }

    const levin_host *host;
    std::shared_ptr<full_mesh> context;
    receive_buffer received = {};
    uint64_t operations_begun = 0;
    std::atomic<uint64_t> operation{0}; /* The number of the one under way, or 0. */
    std::atomic<bool> timed_out{false}, aborted{false};
    std::thread watchdog;
    std::mutex lock;
    std::condition_variable woken;
    bool closing = false;
};

levin_status create(const levin_host *host, void **self, levin_error *error)
{
    *self = new (std::nothrow) gloo_backend(host);
    return *self ? LEVIN_OK : levin_fail(error, LEVIN_NO_MEMORY, "out of memory.");
}

void destroy(void *self)
{
    delete static_cast<gloo_backend *>(self);
}

levin_status suits(void *, const levin_peers *, levin_error *)
{
    return LEVIN_OK;
}

levin_status open_backend(void *self, const levin_peers *peers, levin_error *error)
{
    return static_cast<gloo_backend *>(self)->open(peers, error);
}

levin_status run_exchange(void *self, const levin_exchange *request, levin_error *error)
{
    return static_cast<gloo_backend *>(self)->exchange(*request, error);
}

void abort_exchanges(void *self)
{
    static_cast<gloo_backend *>(self)->abort();
}

const levin_option options[] = {
    {"interface", LEVIN_OPTION_TEXT, nullptr,
     "Network interface to use, such as ib0; by default GLOO_SOCKET_IFNAME, or the route to rank "
     "0"},
};

const levin_collective collective = {sizeof collective, 0,       suits,   open_backend,
                                     run_exchange,      nullptr, nullptr, nullptr,
                                     abort_exchanges};

const levin_plugin plugin = {
    sizeof plugin, LEVIN_COUNT(options), options, &collective, nullptr, create, destroy};

} // namespace

LEVIN_PLUGIN(plugin, LEVIN_KIND_COLLECTIVE, "gloo", "", PACKAGE_VERSION, 10,
             "Through Gloo over TCP, under any launcher");
