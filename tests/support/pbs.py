"""Lines of a PBS accounting log, from a server that is six hours behind UTC."""

from datetime import UTC, datetime

T = 1_790_000_000
OPENPBS = (
    'user=ann group=staff account="sky survey" project=_pbs_project_default jobname=sim queue=workq'
    " ctime={ctime} qtime={ctime} etime={etime} Resource_List.ncpus=4"
    " Resource_List.walltime=01:00:00"
)
PLACE = " start={start} exec_host=a/0*4 exec_vnode=(a:ncpus=4:mem=1gb)"


def line(second, type, text="", job="7.head", behind=6):
    stamp = datetime.fromtimestamp(T + second - 3600 * behind, UTC)
    return f"{stamp:%m/%d/%Y %H:%M:%S};{type};{job};{text}\n".encode()


def queued(second=0, eligible=None, **more):
    return line(second, "Q", OPENPBS.format(ctime=T + second, etime=eligible or 0), **more)


def started(second, **more):
    return line(second, "S", (OPENPBS + PLACE).format(ctime=T, etime=T, start=T + second), **more)


def ended(start, end, status=0, walltime=None, type="E", run=1, text="", **more):
    common = (OPENPBS + PLACE).format(ctime=T, etime=T, start=T + start)
    used = f"resources_used.cput=00:01:30 resources_used.mem=2048kb resources_used.walltime={end - start if walltime is None else walltime}"  # noqa: E501
    rest = f"end={T + end} Exit_status={status} {used} run_count={run} {text}"
    return line(end, type, f"{common} {rest}", **more)


def deleted(second, **more):
    return line(second, "D", "requestor=ann@login", **more)


def torque(second, type, start, text=""):
    common = f"user=bob group=staff jobname=my job queue=batch ctime={T} start={T + start}"
    return line(second, type, f"{common} owner=bob@login exec_host=a/0-3,7+b/0 {text}")
