/* Streams and events. Work runs when the host asks for the second time whether it is done, and then
 * only the work that the answer depends on. */
#include "standin.h"

#include <algorithm>
#include <utility>

namespace standin
{

struct line;

struct position {
    std::shared_ptr<line> in;
    uint64_t count = 0;
};

struct task {
    work run;
    position awaited;
};

struct line {
    CUcontext owner = current;
    std::thread::id creator = std::this_thread::get_id();
    bool high_priority = false;
    std::deque<task> tasks;
    uint64_t done = 0;
};

} // namespace standin

struct CUstream_st {
    std::shared_ptr<standin::line> line = std::make_shared<standin::line>();
};

struct CUevent_st {
    CUcontext owner = standin::current;
    standin::position at;
    double recorded = 0;
    bool asked = false;
};

namespace standin
{

/* A real GPU runs without being polled, so after this long any query runs the work. */
constexpr double AUTO_RUN_SECONDS = 0.25;

static bool passed(const position &at)
{
    return !at.in || at.in->done >= at.count;
}

static position end_of(CUstream stream)
{
    forbid_in_capture("a wait, a query or work for another stream");
    require(stream, "the default stream was used");
    require(stream->line->owner == &context(), "a stream of another device was used");
    return {stream->line, stream->line->done + stream->line->tasks.size()};
}

/* Even cards run the other streams' work as early as they may, and odd cards as late. Between
 * them, a missing wait shows in whichever direction it is missing. */
static bool advance(const position &goal)
{
    while (!passed(goal)) {
        line &self = *goal.in;
        const auto due = (ptrdiff_t)(self.owner->card % 2 ? 1 : goal.count - self.done);
        const auto end = self.tasks.begin() + due;
        const auto waiting = std::find_if(self.tasks.begin(), end,
                                          [](const task &next) { return !passed(next.awaited); });
        if (waiting != end) {
            if (!advance(position(waiting->awaited)))
                return false;
            continue;
        }
        for (auto ready = end - self.tasks.begin(); ready; ready--) {
            if (self.tasks.front().run && !self.tasks.front().run())
                return false;
            self.tasks.pop_front();
            self.done++;
        }
    }
    return true;
}

/* The host has synchronised if it waits until the device has no computing left to do. */
static CUresult wait_for(const position &goal)
{
    if (passed(goal))
        return CUDA_SUCCESS;
    const access open(*goal.in->owner);
    if (!advance(goal))
        return CUDA_ERROR_NOT_READY;
    goal.in->owner->synchronisations += !goal.in->high_priority && goal.in->tasks.empty();
    return CUDA_SUCCESS;
}

void enqueue(CUstream stream, work task)
{
    if (is_capturing(stream))
        return capture_task(std::move(task));
    if (!is_high_priority(stream))
        may_block();
    end_of(stream).in->tasks.push_back({std::move(task), {}});
}

bool is_high_priority(CUstream stream)
{
    return end_of(stream).in->high_priority;
}

void synchronise(CUstream stream)
{
    const position goal = end_of(stream);
    while (wait_for(goal) != CUDA_SUCCESS) {
        lock.unlock();
        std::this_thread::sleep_for(std::chrono::microseconds(100));
        lock.lock();
    }
}

} // namespace standin

using namespace standin;

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -5;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    const guard held(lock);
    require(flags == CU_STREAM_NON_BLOCKING, "a stream that waits for the default one");
    context().objects++;
    *stream = new CUstream_st;
    (*stream)->line->high_priority = priority < 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    const guard held(lock);
    const position end = end_of(stream);
    /* Only an aborted exchange may be left behind, and it ends as soon as it is run. */
    require(wait_for(end) == CUDA_SUCCESS, "a stream was destroyed while it waited for a rank");
    context().objects--;
    delete stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    const guard held(lock);
    take_driver_lock();
    return wait_for(end_of(stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    const guard held(lock);
    require(flags == 0 && event->at.in, "a wait for an event that was never recorded");
    end_of(stream).in->tasks.push_back({nullptr, event->at});
    context().exchanging &= is_high_priority(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned /*flags*/)
{
    const guard held(lock);
    context().objects++;
    *event = new CUevent_st;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    const guard held(lock);
    event->owner->objects--;
    delete event;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    const guard held(lock);
    require(event->owner == &context(), "an event of another device was recorded");
    *event = {event->owner, end_of(stream), now(), false};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    const guard held(lock);
    take_driver_lock();
    forbid_in_capture("cuEventQuery");
    require(event->at.in != nullptr, "a query of an event that was never recorded");
    if (passed(event->at))
        return CUDA_SUCCESS;
    const bool is_due = event->at.in->creator == std::this_thread::get_id()
                            ? std::exchange(event->asked, true)
                            : now() - event->recorded > AUTO_RUN_SECONDS;
    return is_due ? wait_for(event->at) : CUDA_ERROR_NOT_READY;
}
