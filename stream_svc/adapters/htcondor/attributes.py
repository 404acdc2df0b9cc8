"""The fields and labels that a job takes from its ad."""

import re
from collections.abc import Iterable
from typing import Any

from stream_svc.adapters.htcondor.classads import Ad, is_secret
from stream_svc.adapters.kit.units import KIB, MIB
from stream_svc.adapters.kit.values import MOST_UNITS, amount, instant, whole
from stream_svc.codecs.lenient import Event
from stream_svc.errors import SettingsError
from stream_svc.model.event import gpu_type_of

PARALLEL, SCHEDULER = 11, 7
_LABELS = (
    "GlobalJobId",
    "JobUniverse",
    "DAGManJobId",
    "JobBatchName",
    "RequestCpus",
    "RequestGpus",
    "RequestMemory",
    "CpusProvisioned",
    "GpusProvisioned",
    "MemoryProvisioned",
    "CommittedTime",
    "ResidentSetSize_RAW",
    "LastRemoteHost",
    "MachineAttrGPUs_DeviceName0",
    "MachineAttrGLIDEIN_Site0",
    "MATCH_EXP_JOBGLIDEIN_ResourceName",
    "IceProdDataset",
    "IceProdTaskName",
)
READ = (
    *_LABELS,
    *("MachineAttrSlotWeight0", "MachineAttrCUDADeviceName0"),
    *("Owner", "User", "AcctGroup", "AccountingGroup", "ProjectName", "DAGNodeName", "Cmd"),
    *("RequestDisk", "MaxHosts", "AllowedExecuteDuration", "AllowedJobDuration", "RemoteHost"),
    *("WantWholeNode", "DiskProvisioned", "DeferralTime", "DeferralPrepTime", "JobMaterializeDate"),
    *("MemoryUsage", "ResidentSetSize", "ImageSize", "DiskUsage"),  # default requests use these
)
_DEVICE_NAME = re.compile(r'(?:^\[|;)\s*DeviceName\s*=\s*"([^"]+)"', re.IGNORECASE)
_REASON_OF_HOLD = {34: "oom", 46: "timeout", 47: "timeout"}
_QUOTED_ARGUMENTS = re.compile(r" with arguments\b.*", re.DOTALL)


def checked_names(names: Iterable[str]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise SettingsError(f"--keep-attribute: {name!r} is not the name of an attribute")
        if is_secret(name):
            raise SettingsError(f"--keep-attribute: {name} may hold a secret, so it is never kept")
    return tuple(names)


def known(**fields: Any) -> Event:
    return {name: value for name, value in fields.items() if value is not None}


def merged(*all_fields: Event) -> Event:
    """A later value replaces an earlier one; labels merge by key."""
    result: Event = {}
    for fields in all_fields:
        if "labels" in fields and "labels" in result:
            fields = fields | {"labels": result["labels"] | fields["labels"]}
        result |= fields
    return result


def scaled(size: float | None, unit: int) -> int | None:
    return None if size is None or size * unit >= 2**63 else round(size * unit)


def resources(ad: Ad, prefix: str = "Request", nodes: int = 1) -> Event:
    """What the job was given stands in for a request that depends on the machine."""
    takes_the_node = ad.value("WantWholeNode") is True

    def size(name: str, most: float = 2**53) -> float | None:
        asked = ad.amount(prefix + name)
        if asked is not None and asked > most:
            asked = None
        may_be_given = takes_the_node or (asked is None and (name == "Cpus" or prefix + name in ad))
        if prefix and may_be_given:
            for one in (f"{name}Provisioned", name):
                if (given := amount(ad.amount(one), most)) is not None:
                    return given
        return None if asked is None else float(asked)

    cpu, gpu = size("Cpus", MOST_UNITS / nodes), size("Gpus", MOST_UNITS / nodes)
    return known(
        cpu=None if cpu is None else cpu * nodes,
        gpu=gpu * nodes if gpu else None,
        memory_bytes=scaled(size("Memory"), MIB * nodes),
        ephemeral_storage_bytes=scaled(size("Disk"), KIB * nodes),
    )


def carried(ad: Ad, kept: tuple[str, ...]) -> Event:
    labels = {name: text for name in _LABELS if (text := ad.text(name))}
    labels |= {name: text for name in kept if (text := _without_arguments(ad.text_or_source(name)))}
    # It is renamed only when the job leaves the queue, which is after its end is logged.
    if host := ad.text("RemoteHost"):
        labels["LastRemoteHost"] = host
    universe = ad.whole("JobUniverse")
    if universe == SCHEDULER and "condor_dagman" in (ad.text("Cmd") or ""):
        labels["dagman"] = "true"
    nodes = whole(ad.amount("MaxHosts"), MOST_UNITS) if universe == PARALLEL else None
    limit = ad.amount("AllowedExecuteDuration") or ad.amount("AllowedJobDuration")
    weight = ad.amount("MachineAttrSlotWeight0")
    # These describe the machine, whether or not the job had one of its GPUs.
    model = ad.text("MachineAttrGPUs_DeviceName0") or ad.text("MachineAttrCUDADeviceName0")
    return resources(ad, nodes=nodes or 1) | known(
        gpu_type=model if ad.amount("RequestGpus") or ad.amount("GpusProvisioned") else None,
        billing_units=None if weight is None else float(weight * (nodes or 1)),
        owner=ad.text("Owner") or (ad.text("User") or "").partition("@")[0] or None,
        account=ad.text("AcctGroup") or ad.text("AccountingGroup") or ad.text("ProjectName"),
        name=ad.text("DAGNodeName") or ad.text("JobBatchName"),
        num_nodes=nodes,
        eligible_at=_eligible_at(ad),
        time_limit_seconds=float(limit) if limit else None,
        labels=labels or None,
    )


def _eligible_at(ad: Ad) -> int | None:
    """A deferred job is matched a little before its time, and a factory makes its jobs late."""
    deferred = (ad.amount("DeferralTime") or 0) - (ad.amount("DeferralPrepTime") or 0)
    time = max(deferred, ad.amount("JobMaterializeDate") or 0)
    return instant(time) if time > (ad.amount("QDate") or 0) else None


def of_gpus(slot: Ad) -> Event:
    """A slot has an ad of properties for each of its GPUs, which `AvailableGPUs` lists."""
    if "AvailableGPUs" not in slot:
        return {}
    models = []
    for name in re.findall(r"(?i)\bGPUs_\w+", slot.text_or_source("AvailableGPUs") or ""):
        if isinstance(properties := slot.value(name), dict):
            models.append(Ad.of_json(properties).text("DeviceName"))
        else:
            found = _DEVICE_NAME.search(slot.text_or_source(name) or "")
            models.append(found[1] if found else None)
    return known(gpu_type=gpu_type_of(models) if all(models) else None)


def _without_arguments(text: str | None) -> str | None:
    """The reason for a job that could not be started quotes its command line."""
    return text and _QUOTED_ARGUMENTS.sub("", text)


def explained(label: str, text: str | None) -> Event:
    return {"labels": {label: _without_arguments(text[:1024])}} if text else {}


def of_hold(text: str | None, code: int | None) -> Event:
    fields = merged(explained("HoldReason", text), explained("HoldReasonCode", str(code or "")))
    return fields | known(reason=_REASON_OF_HOLD.get(code or 0))


def of_removal(text: str | None) -> Event:
    return {"reason": "cancelled"} | explained("RemoveReason", text)


def of_exit(code: int | None, signal: int | None) -> Event:
    if signal is not None:
        return {"reason": "signal", "exit_code": 128 + signal}
    if code is not None and 2**31 <= code < 2**32:  # Windows' codes are unsigned
        code -= 2**32
    return known(reason="error" if code else None, exit_code=code)


def of_slot(name: str | None) -> Event:
    return {"node": name.rpartition("@")[2], "worker": name} if name else {}
