#include "base/alloc.h"
#include "runtime/device.h"

voisin_status voisin_event_create(voisin_device *device, const voisin_event_params *params,
                                  voisin_event **out)
{
    VS_REQUIRE(out);
    *out = NULL;
    VS_REQUIRE(device);
    if (params)
        VS_REQUIRE_KNOWN(params);
    voisin_event *event = vs_calloc(1, sizeof *event);
    if (!event)
        return VOISIN_ERROR_MEMORY;
    *event = (voisin_event){.device = device, .timed = params && params->timed};
    voisin_status status = device->driver->event_create(event);
    if (status != VOISIN_OK) {
        free(event);
        return status;
    }
    vs_device_retain(device);
    *out = event;
    return VOISIN_OK;
}

void voisin_event_release(voisin_event *event)
{
    if (!event)
        return;
    event->device->driver->event_destroy(event);
    voisin_device_release(event->device);
    free(event);
}

voisin_status voisin_event_record(voisin_event *event, voisin_stream *stream)
{
    VS_REQUIRE(event);
    VS_REQUIRE(stream);
    VS_TRY(vs_device_owns(event->device, stream->device, "the stream"));
    VS_TRY(event->device->driver->event_record(event, stream));
    event->recorded = true;
    return VOISIN_OK;
}

voisin_status voisin_event_query(voisin_event *event, bool *done)
{
    VS_REQUIRE(event);
    VS_REQUIRE(done);
    *done = !event->recorded;
    return *done ? VOISIN_OK : event->device->driver->event_poll(event, done);
}

voisin_status voisin_event_synchronize(voisin_event *event)
{
    VS_REQUIRE(event);
    return event->recorded ? event->device->driver->event_poll(event, NULL) : VOISIN_OK;
}

voisin_status voisin_event_elapsed(voisin_event *start, voisin_event *end, double *milliseconds)
{
    VS_REQUIRE(start);
    VS_REQUIRE(end);
    VS_REQUIRE(milliseconds);
    VS_TRY(vs_device_owns(start->device, end->device, "the second event"));
    if (!start->timed || !end->timed || !start->recorded || !end->recorded)
        return vs_fail(VOISIN_ERROR_INVALID, "both events must be created as timed, and recorded");
    VS_TRY(voisin_event_synchronize(start));
    VS_TRY(voisin_event_synchronize(end));
    return start->device->driver->event_elapsed(start, end, milliseconds);
}
