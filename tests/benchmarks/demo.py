"""Time and peak memory of the demo, over all of its processes.

python -m tests.benchmarks.demo
"""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.harness import cold_workspace, defectfarm, memory_of_children, show, timed

if __name__ == "__main__":
    with cold_workspace(), ThreadPoolExecutor(1) as pool:
        demo, peak = pool.submit(timed, defectfarm, "demo"), 0
        while not demo.done():
            peak = max(peak, memory_of_children())
            time.sleep(1)
        show(seconds=demo.result()[0], peak_gb=peak / 1e9)
