"""`tf.test.Benchmark`, from which files of tests derive classes of timings."""

import statistics
import time
from typing import Any

from stillflow.api.arguments import refuse
from stillflow.api.namespace import export


@export("test.Benchmark")
class Benchmark:
    """Times runs and prints the results. `tf.test.main` runs only tests, so a program calls these methods itself."""

    def report_benchmark(
        self,
        iters: int | None = None,
        cpu_time: float | None = None,
        wall_time: float | None = None,
        throughput: float | None = None,
        extras: Any = None,
        name: str | None = None,
        metrics: Any = None,
    ) -> None:
        """Prints the figures that are given, in one line."""
        figures = {key: value for key, value in locals().items() if key not in ("self", "name") and value is not None}
        print(f"Benchmark [{name or type(self).__name__}]", *(f"{key}: {value}" for key, value in figures.items()))

    def run_op_benchmark(
        self,
        sess: Any,
        op_or_tensor: Any,
        feed_dict: Any = None,
        burn_iters: int = 2,
        min_iters: int = 10,
        store_trace: bool = False,
        store_memory_usage: bool = False,
        name: str | None = None,
        extras: Any = None,
        mbs: float = 0,
    ) -> dict[str, Any]:
        """Reports and returns the median time of a run, after some that do not count."""
        refuse(store_trace=store_trace or None, store_memory_usage=store_memory_usage or None)
        times = []
        for _ in range(burn_iters + min_iters):
            start = time.perf_counter()
            sess.run(op_or_tensor, feed_dict)
            times.append(time.perf_counter() - start)
        median = statistics.median(times[burn_iters:])
        figures: dict[str, Any] = {"iters": min_iters, "wall_time": median, "extras": extras or {}, "name": name}
        self.report_benchmark(**figures, throughput=mbs / median)
        return {**figures, "throughput": mbs / median}
