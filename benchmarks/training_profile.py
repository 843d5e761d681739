"""Where the time of a default training step goes, by operator.

python benchmarks/training_profile.py path/to/bccd
"""

import sys
import tempfile
from collections import Counter

from torch.profiler import profile, schedule

from rcnn_ops.data import class_names, read_dataset
from rcnn_ops.training import configure, train

WARMUP, STEPS = 5, 20


def main():
    samples = read_dataset(sys.argv[1], "trainval")[: 2 * (WARMUP + STEPS)]
    profiler = profile(schedule=schedule(wait=0, warmup=WARMUP, active=STEPS, repeat=1))

    def track(items, description, total):
        for item in items:
            yield item
            if description.startswith("Epoch"):
                profiler.step()

    settings = configure(class_names(samples), size=240, epochs=1)
    with tempfile.TemporaryDirectory() as out, profiler:
        train(samples, *settings, out=out, device="cpu", track=track)
    times = Counter({event.key: event.self_cpu_time_total for event in profiler.key_averages()})
    ours = sum(time for name, time in times.items() if name.startswith("rcnn_ops::"))
    print(f"{times.total() / STEPS / 1e3:.0f} ms a step")
    for name, time in [*times.most_common(14), ("all of rcnn_ops", ours)]:
        print(f"{time / times.total():6.1%}  {name}")


if __name__ == "__main__":
    main()
