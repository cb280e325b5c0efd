"""A speech front end: decode, resample, trim, dither, log-mel features, normalize and pad."""

import math
import sys

import nvidia.dali
import nvidia.dali.fn as fn
import nvidia.dali.types as types
from nvidia.dali.plugin.base_iterator import LastBatchPolicy
from nvidia.dali.plugin.pytorch import DALIGenericIterator

RATE = 16000

pipe = nvidia.dali.pipeline.Pipeline(batch_size=3, num_threads=2, device_id=0, seed=3)
with pipe:
    files, speakers = fn.readers.file(
        name="Reader", file_root=sys.argv[1], file_filters="*.flac", pad_last_batch=True
    )
    speed = fn.random.uniform(range=(0.85, 1.15))
    audio, _ = fn.decoders.audio(files, sample_rate=speed * RATE, dtype=types.FLOAT, downmix=True)
    begin, length = fn.nonsilent_region(audio, cutoff_db=-60)
    audio = fn.slice(
        audio, begin, length, normalized_anchor=False, normalized_shape=False, axes=[0]
    )
    audio = audio.gpu()
    audio = audio + fn.random.normal(audio) * 1e-5
    audio = fn.preemphasis_filter(audio, preemph_coeff=0.97)
    power = fn.spectrogram(audio, nfft=512, window_length=RATE // 50, window_step=RATE // 100)
    mel = fn.mel_filter_bank(power, sample_rate=RATE, nfilter=64, normalize=True)
    mel = fn.to_decibels(mel, multiplier=math.log(10), reference=1.0, cutoff_db=math.log(1e-20))
    frames = mel.shape()[1]
    mel = fn.pad(fn.normalize(mel, axes=[1]), fill_value=0)
    pipe.set_outputs(mel, frames, speakers)

loader = DALIGenericIterator(
    [pipe],
    ["audio", "frames", "speaker"],
    reader_name="Reader",
    last_batch_policy=LastBatchPolicy.PARTIAL,
    auto_reset=True,
)
for epoch in range(2):
    clips = [
        (features[:, :count], features[:, count:])
        for (batch,) in loader
        for features, count in zip(batch["audio"], batch["frames"], strict=True)
    ]
    bands = {len(speech) for speech, _ in clips}
    spread = sum(speech.std(correction=0).item() for speech, _ in clips) / len(clips)
    padding = sum(rest.abs().sum().item() for _, rest in clips)
    print(f"epoch {epoch}: {len(clips)} clips, {bands} bands, std {spread:.2f}, padding {padding}")
