"""A record's fields. They go by position, and each version of LSF has appended some."""

import re
from dataclasses import dataclass, field

from stream_svc.errors import BadRecordError

START = re.compile(r'"([A-Z][A-Z_0-9]{2,40})" +"\d[\w.]{0,20}" +\d')
_TOKEN = re.compile(r'"[^"]*(?:""[^"]*)*"|\S+')
_NUMBER = re.compile(r"-?(?:[0-9]+\.?[0-9]*(?:e[-+]?[0-9]+)?|nan|inf)")

# `$` marks a string. `*` marks a count, which that many groups of the given width follow.
_FINISH = """
    $type $version time jobId userId options numProcessors submitTime beginTime termTime startTime
    $userName $queue $resReq $dependCond $preExecCmd $fromHost $cwd $inFile $outFile $errFile
    $jobFile askedHosts*1 execHosts*1 jStatus
    hostFactor $jobName $command utime stime maxrss ixrss ismrss idrss isrss minflt majflt nswap
    inblock oublock ioch msgsnd msgrcv nsignals nvcsw nivcsw exutime
    $mailUser $projectName exitStatus maxNumProcessors $loginShell $timeEvent idx maxRMem maxRSwap
    $inFileSpool $commandSpool $rsvId $sla exceptMask $additionalInfo exitInfo $warningAction
    warningTimePeriod $chargedSAAP $licenseProject $app $postExecCmd runtimeEstimation
    $jobGroupName $requeueEvalues options2 $resizeNotifyCmd lastResizeTime $longRsvId
    $jobDescription submitExt*2 hostRusage*6 runLimit options3 avgMem $effectiveResReq $srcCluster
    srcJobId $dstCluster dstJobId forwardTime $flowId acJobWaitTime totalProvisionTime $outdir
    runTime $subcwd networks*2 $affinity energy cpi gips gbs gflops allocSlots*1
    ineligiblePendTime indexRanges*3
"""
_RESIZE = """
    $type $version time jobId idx startTime userId $userName resizeType lastResizeTime
    execHosts*1 resizeHosts*1
"""
_LAYOUTS = {
    kind: [(name.strip("$").partition("*"), name[0] == "$") for name in layout.split()]
    for kind, layout in (("JOB_FINISH", _FINISH), ("JOB_RESIZE", _RESIZE))
}
_LAST_NEEDED = {"JOB_FINISH": "idx", "JOB_RESIZE": "resizeHosts"}
TYPES = tuple(_LAYOUTS)


@dataclass(slots=True)
class Record:
    """A field that the record's version lacks is missing."""

    values: dict[str, str] = field(default_factory=dict)
    lists: dict[str, list[str]] = field(default_factory=dict)


def parse(kind: str, text: str) -> Record:
    """Reads as far as the fields fit the layout. Raises BadRecordError if that is too little."""
    tokens, at, record = _TOKEN.findall(text), 0, Record()
    problem = None
    for (name, _, width), is_string in _LAYOUTS[kind]:
        if at >= len(tokens):
            problem = f"it is cut off before {name}"
            break
        token, at = tokens[at], at + 1
        if width:
            size = int(token) * int(width) if re.fullmatch("[0-9]{1,9}", token) else len(tokens)
            if at + size > len(tokens):
                problem = f"the count of {name} does not fit the record"
                break
            record.lists[name], at = list(map(_unquoted, tokens[at : at + size])), at + size
        elif is_string != (len(token) > 1 and token[0] == token[-1] == '"'):
            problem = f"{name} is not a {'string' if is_string else 'number'}"
            break
        elif is_string or _NUMBER.fullmatch(token):
            record.values[name] = _unquoted(token)
    if problem and _LAST_NEEDED[kind] not in record.values.keys() | record.lists.keys():
        raise BadRecordError(f"bad {kind} record: {problem}")
    return record


def _unquoted(token: str) -> str:
    return token[1:-1].replace('""', '"') if token.startswith('"') else token
