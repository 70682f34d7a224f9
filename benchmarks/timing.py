"""How a time is taken: the first call, then the best of repeats that take turns with the peers'."""

import subprocess
import sys
import time

import jax


def once(work):
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def first_and_best(*works, budget=2.0):
    first = [once(work) for work in works]
    times, deadline = [[] for _ in works], time.perf_counter() + budget
    while len(times[0]) < 2 or (time.perf_counter() < deadline and len(times[0]) < 50):
        for work, taken in zip(works, times, strict=True):
            # Quick calls are repeated back to back, so that none is timed on cold caches alone.
            taken.append(once(work))
            if taken[-1] < 0.01:
                taken[-1] = min(once(work) for _ in range(5))
    return first, [min(taken) for taken in times]


def ms(seconds):
    return f"{1000 * seconds:,.0f}" if seconds > 0.1 else f"{1000 * seconds:.3g}"


def _ratio(ratio):
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"


def against(work, ours, peers, floor=None, budget=2.0):
    """One row for each peer, given as name: (work, target ratio[, times it would be repeated]).

    `floor` does only the part of our work that cannot be left out. Its ratio limits ours.
    """
    works = [ours, *(peer[0] for peer in peers.values()), *([floor] if floor else [])]
    first, best = first_and_best(*works, budget=budget)
    for (name, (_, target, *repeats)), seconds in zip(peers.items(), best[1:], strict=False):
        seconds *= repeats[0] if repeats else 1
        ratio = seconds / best[0]
        yield {
            "work": work,
            "first ms": ms(first[0]),
            "repeat ms": ms(best[0]),
            "peer": name,
            "peer ms": ms(seconds),
            "ratio": _ratio(ratio),
            "floor's ratio": _ratio(seconds / best[-1]) if floor else "",
            "target": "" if target is None else f"{target:.2g}" if target < 10 else f"{target}",
            "met": "" if target is None else "yes" if ratio >= target else "no",
        }


def process(*arguments):
    return lambda: (
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True).returncode
    )
