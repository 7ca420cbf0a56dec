"""What a user's script does with a folder of images. Prints the seconds of its second epoch."""

import sys
import time

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder


def main(folder: str, task: str, loaders: int, channels_last: bool) -> None:
    trains = task == "train"
    crop = transforms.RandomResizedCrop(224)
    if trains:
        crop = transforms.RandomResizedCrop(
            224, (0.5, 1), interpolation=transforms.InterpolationMode.BICUBIC
        )
    steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    normalize = transforms.Normalize(
        timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    )
    data = ImageFolder(folder, transforms.Compose([*steps, normalize]))
    loader = DataLoader(data, 32, shuffle=True, num_workers=loaders, persistent_workers=loaders > 0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = timm.create_model("resnet18.a1_in1k", pretrained=trains, num_classes=len(data.classes))
    model.to(memory_format=layout)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(2):
        start = time.perf_counter()
        for images, labels in loader:
            if trains:
                optimizer.zero_grad()
                logits = model(images.contiguous(memory_format=layout))
                torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1).backward()
                optimizer.step()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4] == "True")
