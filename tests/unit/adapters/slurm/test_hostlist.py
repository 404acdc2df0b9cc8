"""Host lists, against ClusterShell's reading of them."""

import random

import pyarrow as pa
from ClusterShell.NodeSet import NodeSet

from stream_svc.adapters.slurm.hostlist import count_hosts, expand_column, expand_hosts


def test_host_lists_agree_with_clustershell():
    rng = random.Random(1)

    def bracket():
        width, firsts = rng.choice([1, 3]), sorted(rng.sample(range(0, 120, 6), rng.randint(1, 3)))
        items = [f"{n:0{width}}" + rng.choice(["", f"-{n + 5:0{width}}"]) for n in firsts]
        return f"[{','.join(items)}]"

    for _ in range(150):
        shapes = ["login", f"n{bracket()}", f"r{bracket()}-c{bracket()}", f"g-1-{bracket()}.x"]
        text = ",".join(rng.sample(shapes, rng.randint(1, 3)))
        assert sorted(expand_hosts(text)) == sorted(NodeSet(text, resolver=None))
        assert count_hosts(text) == len(expand_hosts(text))


def test_a_column_of_host_lists_expands_as_each_does():
    texts = ["n[08-11]", "a,b", "r[1,3]-c[1-2]", "[9-10]", "é[098-101]", "n1", "n[7-7]", "n[1-2].x"]
    for some in (texts, texts[:1], texts[1:2], texts[2:3], []):
        lists = expand_column(pa.array(some, pa.string()))
        assert lists.to_pylist() == [expand_hosts(text) for text in some]
