"""Records of an LSF accounting file."""

T = 1_790_000_000


def finish(start=10, end=70, *, hosts=("a", "a"), status=64, version=10, **changes):
    f = {"job": 7, "idx": 0, "submit": 0, "begin": 0, "asked": (), "exit": 0, "info": 0}
    f |= {"command": "run --token SECRET", "requirement": "", "resized": start, "ranges": ()}
    f |= {"run_time": end - start if start else 0, "ineligible": -1, "memory": 2048} | changes

    def time(second):
        return T + second if second else 0

    def counted(values):
        return [len(values), *values]

    fields = ["JOB_FINISH", f"{version}.1", T + end, f["job"], 501, 0, 3, T + f["submit"]]
    fields += [time(f["begin"]), 0, time(start), "ann", "normal", *[""] * 9]
    fields += [*counted(f["asked"]), *counted(hosts), status, 1.0, "sim", f["command"]]
    fields += [20.5, 1.5, *[-1] * 17, "", "sky", f["exit"], 3, "", "", f["idx"], f["memory"], 0]
    fields += ["", "", ""]
    if version > 5:
        fields += ["", 0, "", f["info"], "", -1, "", ""]
    if version > 8:
        fields += ["", "", -1, "", "", 0, "", time(f["resized"]), "", "", 1, 1032, "0"]
        fields += [1, "a", 1, 2, 3, 4, 0, 3600, 0, 0, f["requirement"], "", -1, "", -1, 0, ""]
        fields += [0, 0, "", f["run_time"], "/home", 0, ""]
    if version > 9:
        fields += [*[0.0] * 5, *counted(hosts), f["ineligible"], len(f["ranges"])]
        fields += [*(bound for one in f["ranges"] for bound in one), 0, 0, 0, 1, "key", "value"]
    return record(fields)


def resize(second, start, since, before, released):
    fields = ["JOB_RESIZE", "10.1", T + second, 7, 0, T + start, 501, "ann", 1, T + since]
    return record([*fields, len(before), *before, len(released), *released])


def record(fields):
    words = ('"' + x.replace('"', '""') + '"' if isinstance(x, str) else str(x) for x in fields)
    return " ".join(words).encode() + b"\n"
