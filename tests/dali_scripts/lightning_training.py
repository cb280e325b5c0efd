"""Trains a small classifier with PyTorch Lightning: python lightning_training.py CLASS_FOLDERS"""

import os
import sys

import nvidia.dali.fn as fn
import nvidia.dali.types as types
import torch
from lightning.pytorch import LightningModule, Trainer
from nvidia.dali import pipeline_def
from nvidia.dali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy

BATCH_SIZE = 4
SIDE = 16
EPOCHS = 2


@pipeline_def
def photos(root, training, shard_id, num_shards):
    files, labels = fn.readers.file(
        file_root=root,
        shard_id=shard_id,
        num_shards=num_shards,
        random_shuffle=training,
        name="Reader",
    )
    images = fn.decoders.image(files, device="cpu", output_type=types.RGB)
    if training:
        images = fn.random_resized_crop(images, size=[SIDE, SIDE])
    else:
        images = fn.resize(images, size=[SIDE, SIDE])
    images = fn.crop_mirror_normalize(images, dtype=types.FLOAT, mean=[127.5], std=[127.5])
    return images, fn.cast(labels, dtype=types.INT64)


class LightningWrapper(DALIClassificationIterator):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)

    def __next__(self):
        step = super().__next__()[0]
        return step["data"], step["label"].squeeze(-1)


class Classifier(LightningModule):
    def __init__(self, root):
        super().__init__()
        self.root = root
        classes = sum(entry.is_dir() for entry in os.scandir(root))
        self.layer = torch.nn.Linear(3 * SIDE * SIDE, classes)
        self.trained = self.validated = 0

    def setup(self, stage=None):
        self.train_loader, self.val_loader = self.loader(True), self.loader(False)

    def loader(self, training):
        shard = self.global_rank, self.trainer.world_size
        pipeline = photos(
            self.root, training, *shard, batch_size=BATCH_SIZE, num_threads=2, device_id=None
        )
        return LightningWrapper(
            pipeline,
            reader_name="Reader",
            last_batch_policy=LastBatchPolicy.PARTIAL,
            auto_reset=True,
        )

    def train_dataloader(self):
        return self.train_loader

    def val_dataloader(self):
        return self.val_loader

    def loss(self, batch):
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.layer(images.flatten(1)), labels)

    def training_step(self, batch, batch_idx):
        self.trained += len(batch[1])
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.validated += 0 if self.trainer.sanity_checking else len(batch[1])
        self.log("val_loss", self.loss(batch), batch_size=len(batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)


if __name__ == "__main__":
    model = Classifier(sys.argv[1])
    trainer = Trainer(
        max_epochs=EPOCHS,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model)
    assert torch.isfinite(trainer.callback_metrics["val_loss"])
    print(f"{EPOCHS} epochs: trained on {model.trained} samples, validated on {model.validated}")
