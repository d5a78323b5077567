"""Google's errors, by what the daemon should do about them."""

from collections.abc import Iterable, Sequence

from slurmhelper.providers.contract import Fault, FaultKind
from slurmhelper.providers.web import Json, kind_of_status

# One cause is spelt quotaExceeded in a reply and QUOTA_EXCEEDED in an operation. First match wins.
_CAUSES = (
    ("ratelimitexceeded", FaultKind.THROTTLED),
    ("rateexceeded", FaultKind.THROTTLED),
    ("quotaexceeded", FaultKind.QUOTA),
    ("resourcepoolexhausted", FaultKind.NO_CAPACITY),
    ("insufficientcapacity", FaultKind.NO_CAPACITY),
    ("resourcenotready", FaultKind.TRANSIENT),
)
_RESOURCE_EXHAUSTED = 8
_STATUS_OF_RPC_CODE = {3: 400, 5: 404, 7: 403, 9: 400, 11: 400, 12: 400, 16: 401}
TOO_FEW = "VM_MIN_COUNT_NOT_REACHED"


def _known(causes: Iterable[tuple[str, str]]) -> Fault | None:
    spelt = [(code.replace("_", "").lower(), message) for code, message in causes]
    found = (Fault(kind, text) for word, kind in _CAUSES for code, text in spelt if word in code)
    return next(found, None)


def of_reply(status: int, error: Json) -> Fault:
    message = str(error.get("message") or f"HTTP status {status}")
    details = [*error.get("errors", ()), *error.get("details", ())]
    if fault := _known((each.get("reason", ""), message) for each in details):
        return fault
    if status == 429:  # Cloud TPU has this one code for three causes, and only words to tell.
        words = message.lower()
        if "capacity" in words:
            return Fault(FaultKind.NO_CAPACITY, message)
        if "quota" in words and "per minute" not in words:
            return Fault(FaultKind.QUOTA, message)
    return Fault(kind_of_status(status), message)


def errors_of(operation: Json) -> list[Json]:
    return list(operation.get("error", {}).get("errors", ()))


def of_compute_operation(operation: Json, children: Sequence[Json] = ()) -> Fault | None:
    if not errors_of(operation):
        return None
    causes = [
        (error.get("code", ""), error.get("message") or error.get("code", ""), each)
        for each in (operation, *children)
        for error in errors_of(each)
    ]
    if fault := _known(cause[:2] for cause in causes):
        return fault
    for code, message, source in causes:
        if code != TOO_FEW:
            return Fault(kind_of_status(source.get("httpErrorStatusCode", 500)), message)
    return Fault(FaultKind.NO_CAPACITY, causes[0][1])


def of_tpu_operation(operation: Json) -> Fault | None:
    if not (error := operation.get("error")):
        return None
    code, message = error.get("code"), error.get("message", "the operation failed")
    if code == _RESOURCE_EXHAUSTED:
        kind = FaultKind.QUOTA if "quota" in message.lower() else FaultKind.NO_CAPACITY
        return Fault(kind, message)
    return Fault(kind_of_status(_STATUS_OF_RPC_CODE.get(code, 500)), message)
