"""What the live panel, the samplers and the following of stages cost: ``python benchmarks/monitoring.py``.

Two real kernels, each pinned to one core with a Spark of its own, train the same model at the same time: one with
all monitoring on and one with it off. They swap after each pair. Side by side, a shared machine's drift hits both
alike; and on one core, all that monitoring does is taken from training. Linux only.

The same work still varies by several percent between cores, which is more than the cost. So the cost is also given
without it: from each run's time, the CPU time of the threads that pack, build and boost is taken away. What is left
holds the kernel, the JVM, the samplers and all waiting.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jupyter_client.manager import run_kernel

SETUP = """
import os; os.sched_setaffinity(0, [{core}])
import json, time, numpy as np, pandas as pd, psutil, xgb_magics
random = np.random.default_rng(0)
for part in range(4):
    x = random.normal(size=({rows} // 4, 27)).astype("float32")
    y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + 0.3 * x[:, 3:10].sum(axis=1) + random.normal(size=len(x)) > 0
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(f"{{part}}.parquet")

def working_cpu():
    pythons = [child for child in psutil.Process().children(recursive=True) if child.name().startswith("python")]
    return sum(t.user_time + t.system_time for child in pythons for t in child.threads() if t.id == child.pid)

def timed(on):
    cpu, began = working_cpu(), time.time()
    params = {{"max_depth": 8, "num_boost_round": {rounds}}}
    run = xgb_magics.train("*.parquet", "y", params, valid=0.2, progress=on, monitor=on)
    seconds, rounds = time.time() - began, list(run._state.began_at + run.history["seconds"])
    print(json.dumps({{"seconds": seconds, "cpu": working_cpu() - cpu, "rounds": rounds}}))
"""


def measure(client: Any, on: bool) -> dict[str, Any]:
    printed: list[str] = []
    shown: list[tuple[float, int, int]] = []

    def collect(message: dict[str, Any]) -> None:
        text = json.dumps(message["content"])
        if message["msg_type"] == "stream":
            printed.append(message["content"]["text"])
        elif message["msg_type"] == "comm_msg" and (match := re.search(r"Round ([\d,]+) of", text)):
            shown.append((message["header"]["date"].timestamp(), int(match[1].replace(",", "")), len(text)))

    reply = client.execute_interactive(f"timed({on})", output_hook=collect)["content"]
    if reply["status"] != "ok":
        raise SystemExit(reply["evalue"])
    result: dict[str, Any] = json.loads("".join(printed).splitlines()[-1])
    if on:
        # Of the rounds that an update is the first to show, the oldest has waited longest.
        earlier = [0, *(number for _, number, _ in shown)]
        waits = [at - result["rounds"][seen] for (at, new, _), seen in zip(shown, earlier, strict=False) if new > seen]
        rate = (len(shown) - 1) / (shown[-1][0] - shown[0][0])
        result.update(wait=max(waits), rate=rate, size=max(size for *_, size in shown))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=150)
    parser.add_argument("--pairs", type=int, default=6)
    options = parser.parse_args()
    results: dict[bool, list[dict[str, Any]]] = {True: [], False: []}
    with contextlib.ExitStack() as held, ThreadPoolExecutor(2) as threads:
        clients = []
        for core in sorted(os.sched_getaffinity(0))[:2]:
            folder = held.enter_context(tempfile.TemporaryDirectory())
            clients.append(held.enter_context(run_kernel(cwd=folder)))
            clients[-1].execute_interactive(SETUP.format(core=core, rows=options.rows, rounds=options.rounds))
        # Spark's start and the JVM's warming up are left out.
        list(threads.map(measure, clients, (True, True)))
        for _ in range(options.pairs):
            for on, result in zip((True, False), threads.map(measure, clients, (True, False)), strict=True):
                results[on].append(result)
            clients.reverse()
            print(f"on {results[True][-1]['seconds']:.2f} s, off {results[False][-1]['seconds']:.2f} s", flush=True)

    def median(on: bool, name: str) -> float:
        return float(statistics.median(result[name] for result in results[on]))

    pairs = list(zip(results[True], results[False], strict=True))
    whole = [on["seconds"] / off["seconds"] - 1 for on, off in pairs]
    rest = [(on["seconds"] - on["cpu"] - (off["seconds"] - off["cpu"])) / off["seconds"] for on, off in pairs]
    print(f"{options.rows:,} x 27, {options.rounds} rounds, {median(False, 'seconds'):.0f} s, {options.pairs} pairs")
    for name, costs in (("Extra time", whole), ("Extra time outside the working threads", rest)):
        print(f"{name}: {statistics.mean(costs):.1%} ± {statistics.stdev(costs) / len(costs) ** 0.5:.1%}")
    print(f"Longest from a round to its update: {max(result['wait'] for result in results[True]):.2f} s")
    print(
        f"Updates: {median(True, 'rate'):.1f} a second, {max(r['size'] for r in results[True]) / 1000:.0f} kB at most"
    )


if __name__ == "__main__":
    main()
