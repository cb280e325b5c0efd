"""ImageNet-style training and validation, alone or under torchrun, with a tiny residual network."""

import argparse
import math
import os

import torch
from torch import nn

try:
    import nvidia.dali.fn as fn
    import nvidia.dali.types as types
    from nvidia.dali.auto_aug import trivial_augment
    from nvidia.dali.pipeline import pipeline_def
    from nvidia.dali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy
except ImportError as error:
    raise SystemExit("this script needs DALI") from error


@pipeline_def(enable_conditionals=True)
def image_pipeline(folder, crop, size, shard_id, num_shards, dali_cpu, training, augment):
    files, labels = fn.readers.file(
        file_root=folder,
        shard_id=shard_id,
        num_shards=num_shards,
        random_shuffle=training,
        pad_last_batch=True,
        name="Reader",
    )
    decoder, device = ("cpu", "cpu") if dali_cpu else ("mixed", "gpu")
    if training:
        images = fn.decoders.image_random_crop(
            files,
            device=decoder,
            output_type=types.RGB,
            device_memory_padding=0 if dali_cpu else 200 << 20,
            host_memory_padding=0 if dali_cpu else 140 << 20,
            preallocate_width_hint=0 if dali_cpu else 6000,
            preallocate_height_hint=0 if dali_cpu else 6000,
            random_aspect_ratio=[0.8, 1.25],
            random_area=[0.1, 1.0],
            num_attempts=100,
        )
        images = fn.resize(
            images, device=device, resize_x=crop, resize_y=crop, interp_type=types.INTERP_TRIANGULAR
        )
        if augment:
            images = trivial_augment.trivial_augment_wide(images, shape=[crop, crop])
        mirror = fn.random.coin_flip(probability=0.5)
    else:
        images = fn.decoders.image(files, device=decoder, output_type=types.RGB)
        images = fn.resize(
            images,
            device=device,
            size=size,
            mode="not_smaller",
            interp_type=types.INTERP_TRIANGULAR,
        )
        mirror = False
    images = fn.crop_mirror_normalize(
        images.gpu(),
        dtype=types.FLOAT,
        output_layout="CHW",
        crop=(crop, crop),
        mean=[0.485 * 255, 0.456 * 255, 0.406 * 255],
        std=[0.229 * 255, 0.224 * 255, 0.225 * 255],
        mirror=mirror,
    )
    return images, labels.gpu()


class TinyResNet(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU())
        self.head = nn.Linear(8, classes)

    def forward(self, images):
        features = self.stem(images).relu()
        return self.head((features + self.block(features)).mean((2, 3)))


def make_loader(args, training):
    pipe = image_pipeline(
        batch_size=args.batch_size,
        num_threads=args.workers,
        device_id=0,
        seed=12 + args.rank,
        folder=os.path.join(args.data, "train" if training else "val"),
        crop=32,
        size=40,
        shard_id=args.rank,
        num_shards=args.world_size,
        dali_cpu=args.dali_cpu,
        training=training,
        augment=args.augment,
    )
    pipe.build()
    return DALIClassificationIterator(
        pipe, reader_name="Reader", last_batch_policy=LastBatchPolicy.PARTIAL, auto_reset=training
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("-b", "--batch-size", type=int, default=4)
    parser.add_argument("-j", "--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--dali_cpu", action="store_true")
    parser.add_argument("--augment", action="store_true")
    parser.add_argument("--dist-url", default="env://")
    args = parser.parse_args()
    args.rank = int(os.environ.get("RANK", 0))
    args.world_size = int(os.environ.get("WORLD_SIZE", 1))

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = TinyResNet(2).to(device)
    if args.world_size > 1:
        torch.distributed.init_process_group(
            "gloo", args.dist_url, rank=args.rank, world_size=args.world_size
        )
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    train_loader, val_loader = make_loader(args, True), make_loader(args, False)
    steps = math.ceil(train_loader._size / args.batch_size)

    for epoch in range(args.epochs):
        counts = torch.zeros(3, dtype=torch.long)
        for data in train_loader:
            images, target = data[0]["data"].to(device), data[0]["label"].squeeze(-1).long()
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), target.to(device)).backward()
            optimizer.step()
            counts[0] += len(images)
        with torch.no_grad():
            for data in val_loader:
                guesses = model(data[0]["data"].to(device)).argmax(1).cpu()
                counts[1] += len(guesses)
                counts[2] += (guesses == data[0]["label"].squeeze(-1).cpu()).sum()
        val_loader.reset()
        if args.world_size > 1:
            torch.distributed.all_reduce(counts)
        trained, validated, right = counts.tolist()
        if args.rank == 0:
            print(f"epoch {epoch}: {steps} steps, {trained} images, {right} of {validated} right")
    if args.world_size > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
