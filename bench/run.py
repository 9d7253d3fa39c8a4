"""``make bench``: each figure is a ratio of two things measured in this run. Name benchmarks to run only those."""

import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytest_etdebug._util.versions import versions
from pytest_etdebug._util.wording import columns

HERE = Path(__file__).parent.resolve()
BIN = Path(sys.executable).parent
# Without cached bytecode, pytest spends most of a second on each start rewriting other plugins.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(HERE), "PYTEST_ADDOPTS": "-q", "PYTHONDONTWRITEBYTECODE": ""}
SMALL = ["mlp", "conv_bn_relu", "Residual", "Attention", "TwoOutputs", "TwoPartitions", "Gated", "SplitCat"]
BOTH = ["portable", "xnnpack"]
XNNPACK_TESTS = [
    "abs", "bmm", "ceil", "clamp", "clone", "cos", "div", "exp", "floor", "gelu", "hardtanh", "log", "maximum",
    "minimum", "negate", "permute", "relu", "sigmoid", "sqrt", "square",
]  # fmt: skip
Cost = namedtuple("Cost", "seconds megabytes")
Row = namedtuple("Row", "work ours baseline unit target")


def cost(program, *arguments, status=0):
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([BIN / program, *arguments], env=ENVIRONMENT, stdout=output, stderr=output)
        _, ended, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(ended)
        output.seek(0)
        assert process.returncode == status, output.read()
    return Cost(seconds, usage.ru_maxrss / 1024)


def alternating(rounds, *commands):
    """The median cost of each pytest command. Taking turns spreads the machine's drift over all."""
    return _medians([[cost("pytest", *command) for command in commands] for _ in range(rounds)])


def side_by_side(rounds, *commands):
    """The same for long commands, run at the same time on a core each, so that both meet the same machine."""
    with ThreadPoolExecutor() as pool:
        return _medians([list(pool.map(lambda command: cost("pytest", *command), commands)) for _ in range(rounds)])


def _medians(rounds):
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def write_tests(make, names, backends):
    header = f"""import pytest, workloads
@pytest.mark.parametrize("backend", {backends})
@pytest.mark.parametrize("name", {names})
"""
    ours = f"def test_it(etdebug, name, backend): etdebug.check(*{make}, backend=backend)"
    by_hand = f"def test_it(tmp_path, name, backend): workloads.check_by_hand(*{make}, backend, tmp_path)"
    Path("test_ours.py").write_text(header + ours)
    Path("test_by_hand.py").write_text(header + by_hand)


def small_cases():
    write_tests("workloads.small(name)", SMALL, BOTH)
    cost("pytest", "test_ours.py", "--snapshot-update")
    ours, by_hand = side_by_side(3, ["test_ours.py"], ["test_by_hand.py"])
    yield Row("16 small cases, against the hand-written test", ours.seconds, by_hand.seconds, "s", 1.05)


def audit():
    files = ["--pyargs", *(f"executorch.backends.xnnpack.test.ops.test_{name}" for name in XNNPACK_TESTS)]
    audited, plain = side_by_side(1, ["--etdebug-audit", *files], files)
    yield Row("20 of XNNPACK's test files under the audit, against without", audited.seconds, plain.seconds, "s", 1.15)


def failing_case():
    output = subprocess.run([sys.executable, HERE / "failing.py"], capture_output=True, text=True, check=True).stdout
    yield Row("a failing Vulkan case, against its bare lowering", *json.loads(output), "s", 1.2)


def wrong_handles():
    output = subprocess.run([sys.executable, HERE / "comparing.py"], capture_output=True, text=True, check=True).stdout
    yield Row("comparing 2,000 nodes with a tenth of the handles wrong, against 500", *json.loads(output), "s", 6)


def suite():
    options = ["--etdebug", *(f"--etdebug-backend={backend}" for backend in BOTH)]
    two, one = alternating(1, [*options, "-n2"], options)
    yield Row("the suite on portable and XNNPACK, -n2 against one process", two.seconds, one.seconds, "s", 0.65)


def watch():
    write_tests("workloads.small(name)", ["mlp"], ["xnnpack"])
    cost("pytest", "test_ours.py", "--snapshot-update")
    [cold] = alternating(3, ["test_ours.py"])
    test, times = Path("test_ours.py"), []
    with subprocess.Popen(
        [BIN / "etdebug", "watch", test], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            for edit in range(6):
                started = time.perf_counter()
                if edit:
                    test.write_text(f"{test.read_text()}\n# edit {edit}")
                assert "passed" in next(line for line in process.stdout if "waiting for changes" in line)
                times.append(time.perf_counter() - started)
                time.sleep(0.5)
        finally:
            process.send_signal(signal.SIGINT)
    yield Row(
        "from saving to the verdict under watch, against a cold run",
        statistics.median(times[1:]),
        cold.seconds,
        "s",
        0.2,
    )


def unused():
    Path("test_plain.py").write_text("def test_plain(): pass")
    loaded, absent = alternating(25, [], ["-p", "no:etdebug"])
    yield Row("a run that does not use the plugin, against -p no:etdebug", loaded.seconds, absent.seconds, "s", 1.05)


def stages():
    output = subprocess.run([sys.executable, HERE / "stages.py"], capture_output=True, text=True, check=True).stdout
    times = json.loads(output)
    names = ["export", "lower", "save", "run", "inspect", "ours"]
    rows = [["seconds", *names], *([case, *(f"{split[name]:.3f}" for name in names)] for case, split in times.items())]
    print(*columns(rows), "", sep="\n", flush=True)
    large, small = (times[f"{size} nodes, portable"]["ours"] for size in ("1,000", "100"))
    yield Row("our own time at 1,000 nodes, against 100", large, small, "s", 12)


def resnet_memory():
    for backend in BOTH:
        write_tests("workloads.resnet18()", ["resnet18"], [backend])
        ours, by_hand = side_by_side(1, ["test_ours.py", "--snapshot-update"], ["test_by_hand.py"])
        work = f"peak memory on ResNet-18, {backend}, against the hand-written test"
        yield Row(work, ours.megabytes, by_hand.megabytes, "MB", 1.3)


def inside():
    command = [sys.executable, HERE / "inside_cost.py", *SMALL]
    small, seconds, megabytes = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    yield Row("8 small XNNPACK cases, against the same without their inside", *small, "s", 1.1)
    yield Row("the same for ResNet-18", *seconds, "s", 1.25)
    yield Row("its peak memory", *megabytes, "MB", 1.25)


def many_cases():
    costs = {}
    for count in (10, 100):
        write_tests(
            "workloads.small(name)", ["mlp", "Residual", "Gated", "TwoOutputs", "SplitCat"] * (count // 10), BOTH
        )
        costs[count] = cost("pytest", "test_ours.py", status=1)  # no snapshot exists, so each leaves a pending one
        assert len(list(Path().rglob("*.pending"))) == count
        accepting = cost("etdebug", "accept")
        for snapshot in Path().rglob("*.yaml"):
            snapshot.unlink()
    yield Row("peak memory after 100 cases, against 10", costs[100].megabytes, costs[10].megabytes, "MB", 1.2)
    yield Row(
        "accepting 100 snapshots, against the run that made them", accepting.seconds, costs[100].seconds, "s", 0.05
    )


ALL = (stages, small_cases, audit, failing_case, wrong_handles, suite, watch, unused, resnet_memory, inside, many_cases)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in ALL}


def main(names):
    print(f"{os.cpu_count()} cores, {platform.machine()}, {versions()}\n", flush=True)
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            for row in BENCHMARKS[name]():
                ratio = row.ours / row.baseline
                verdict = "met" if ratio <= row.target else "MISSED"
                figures = f"{row.ours:.4g} / {row.baseline:.4g} {row.unit} = {ratio:.3f}"
                print(f"{row.work}: {figures} (target {row.target}: {verdict})", flush=True)
            os.chdir(HERE)


if __name__ == "__main__":
    main(sys.argv[1:])
