"""Lines of a Grid Engine accounting file."""

T = 1_790_000_000


def accounting(
    submitted=T, started=T + 10, ended=T + 70, *, failed=0, status=0, more="", **changes
):
    f = {"job": 7, "task": 0, "owner": "ann", "name": "sim", "host": "n1", "pe": "NONE"}
    f |= {"slots": 1, "cpu": 30, "category": "NONE", "pe_task": "NONE", "maxvmem": 2**20} | changes
    fields = ["all.q", f["host"], "staff", f["owner"], f["name"], f["job"], "sge", 0]
    fields += [submitted, started, ended, failed, status, 60, 1.5, 0.5, 4000, *[0] * 14]
    fields += ["NONE", "physics", f["pe"], f["slots"], f["task"], f["cpu"], 0, 0, f["category"]]
    fields += [0, f["pe_task"], f["maxvmem"], 0, 0]
    return (":".join(map(str, fields)) + more + "\n").encode()
