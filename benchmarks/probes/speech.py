"""The speech front end in one library, with the same calls for each."""

import importlib
import json
import sys
import time
from pathlib import Path

_WARM_UP_STEPS = 3


def costs(library: str, threads: int, listing: str, batch_size: int, steps: int) -> dict:
    fn = importlib.import_module(f"{library}.fn")
    pipeline = importlib.import_module(library).Pipeline(batch_size, threads, None, seed=1)
    with pipeline:
        files, _ = fn.readers.file(files=json.loads(Path(listing).read_text()))
        audio, _ = fn.decoders.audio(files, downmix=True)
        audio = fn.preemphasis_filter(audio)
        power = fn.spectrogram(audio, nfft=512, window_length=400, window_step=160)
        mel = fn.mel_filter_bank(power, sample_rate=16000, nfilter=80)
        pipeline.set_outputs(fn.to_decibels(mel, reference=1.0, cutoff_db=-100))
    for _ in range(_WARM_UP_STEPS):
        pipeline.run()
    cpu, clock = time.process_time(), time.perf_counter()
    for _ in range(steps):
        pipeline.run()
    cpu, clock = time.process_time() - cpu, time.perf_counter() - clock
    return {"speed": steps * batch_size / clock, "cpu": 1000 * cpu / (steps * batch_size)}


if __name__ == "__main__":
    print(json.dumps(costs(*json.loads(sys.argv[1]))))
