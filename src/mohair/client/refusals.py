"""Works out what may be at fault in an `allocate` call that the manager has refused whole."""

from mohair.model import errors
from mohair.model.ids import AttemptId
from mohair.wire import pb
from mohair.wire.convert import basics


def split(
    refused: pb.AllocateRequestProto, error: errors.YarnError, attempt: AttemptId
) -> tuple[list[pb.AllocateRequestProto], pb.AllocateRequestProto]:
    """Return a request for each suspect in a call, and one with the rest of it that is worth sending again.

    Hadoop has no one error for a scheduling request or a change that it cannot take, so those are always suspects.
    """
    rest = pb.AllocateRequestProto(release=refused.release, blacklist_request=refused.blacklist_request)
    if isinstance(error, errors.InvalidContainerReleaseError):
        rest.CopyFrom(refused)
        del rest.release[:]
        rest.release.extend(each for each in refused.release if basics.read_container_id(each).attempt == attempt)
        return [], rest
    asks: dict[object, pb.AllocateRequestProto] = {}
    for row in refused.ask:
        if isinstance(error, errors.InvalidResourceRequestError):
            asks.setdefault(row.gang or row.allocation_request_id, pb.AllocateRequestProto()).ask.append(row)
        else:
            rest.ask.append(row)
    placed = [pb.AllocateRequestProto(scheduling_requests=[each]) for each in refused.scheduling_requests]
    changes = [pb.AllocateRequestProto(update_requests=[each]) for each in refused.update_requests]
    return [*asks.values(), *placed, *changes], rest
