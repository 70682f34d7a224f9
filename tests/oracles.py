"""Independent references, in plain Python."""

import subprocess
import sys


def python_path(start, step_size, steps, gradient=lambda v: [2 * a for a in v]):
    path = [[float(a) for a in start]]
    for _ in range(steps):
        v = path[-1]
        path.append([a + step_size * g for a, g in zip(v, gradient(v), strict=True)])
    return path


def rosenbrock(v):
    return (1 - v[0]) ** 2 + 100 * (v[1] - v[0] ** 2) ** 2


def run_python(code, env=None):
    """What a script prints, in a process of its own."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def peak_megabytes(code):
    """The peak memory of a script. ru_maxrss would include the parent's, so this is Linux only."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(run_python(code + report).split()[-1]) / 1024
