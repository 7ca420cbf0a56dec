"""Jobs on image files, against torchvision and PyTorch."""

import csv
import io
import json
import shutil
import struct
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from torchvision.datasets import ImageFolder

from tests.harness import eager, images, models
from tests.harness.checks import assert_matches
from tests.harness.cluster import muster
from tests.harness.images import ALL_AUGMENTATIONS, CLASSES, SIZE, make_image_job
from tests.harness.jobs import TOLERANCE, Job, distance, sharded

pytest_plugins = ["tests.harness.fixtures"]

THREE = "cpu cpu cpu"


def failure(pool, job):
    with pytest.raises(RuntimeError) as error:
        pool.run(job, "cpu")
    return str(error.value)


@pytest.mark.parametrize(
    "augment",
    [
        None,
        {"random_resized_crop": {}},
        # No try fits, so the largest central crop is taken.
        {"random_resized_crop": {"scale": [0.99, 1], "ratio": [7, 8]}},
        {"random_crop": {"padding": 3}, "flip": True},
        {"color_jitter": {"brightness": 0.5, "contrast": 1.5, "saturation": 0.7}},
        {"color_jitter": {"hue": 0.3}},
        {"mixup": {"alpha": 0.2}},
        {"cutmix": {"alpha": 1.0}},
    ],
    ids=str,
)
def test_each_augmentation_is_torchvisions(pool, tmp_path, augment):
    job = pool.run(make_image_job(tmp_path, augment), "cpu")
    assert_matches(job, images.train(job))


@pytest.mark.parametrize("fields", [{"micro_batch_size": 2}, {"strategy": sharded()}], ids=str)
def test_all_together_do_not_depend_on_the_cut(pool, tmp_path, fields):
    options = {"label_smoothing": 0.1, "class_weights": [1, 2, 0.5, 3]}
    job = make_image_job(tmp_path, ALL_AUGMENTATIONS, loss_options=options, **fields)
    assert_matches(pool.run(job, THREE), images.train(job))


def test_a_killed_worker_changes_nothing(cluster):
    job = make_image_job(cluster.folder, ALL_AUGMENTATIONS, workers={"min": 1, "max": 2})
    cluster.start_workers("", "exchange:6:kill")
    cluster.submit(job)
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert_matches(job, images.train(job))


def test_averaging_does_not_depend_on_the_workers(pool, tmp_path):
    fields = {"strategy": {"local_sgd": {}}, "period": {"steps": 2}}
    job = make_image_job(tmp_path, ALL_AUGMENTATIONS, **fields)
    job.spec["data"]["partitions"] = 3
    alone = pool.run(job.variant("alone"), "cpu")
    assert distance(pool.run(job, THREE).weights(), alone.weights()) < TOLERANCE


def write_odd_images(folder):
    """Returns what each should decode to."""
    folder.mkdir()
    photo, wide, tall = [*images.photographs(1, 70, 90), *images.photographs(2, 30, 300)]
    for name, mode in {
        "grey.jpg": "L",
        "inks.jpg": "CMYK",
        "grey.png": "L",
        "one.png": "1",
    }.items():
        photo.convert(mode).save(folder / name)
    clear = photo.copy()
    clear.putalpha(photo.convert("L"))
    for name in ("alpha.png", "alpha.webp"):
        clear.save(folder / name)
    clear.convert("LA").save(folder / "grey-alpha.png")
    photo.convert("P").save(folder / "palette.png", transparency=3)
    wide.save(folder / "progressive.jpg", progressive=True)
    tall.save(folder / "full-colour.JPG", subsampling=0, restart_marker_rows=1)
    photo.save(folder / "png-in-disguise.jpeg", "PNG")
    photo.resize((1, 1)).save(folder / "dot.jpg")
    photo.resize((3, 200)).save(folder / "line.png")
    for orientation, ending in zip(range(1, 9), ["jpg", "png", "webp"] * 3, strict=False):
        exif = Image.Exif()
        exif[0x112] = orientation
        wide.save(folder / f"turned-{orientation}.{ending}", exif=exif)
    (folder / "trailer.jpg").write_bytes((folder / "grey.jpg").read_bytes() + b"more")
    expected = {path.name: images.open_upright(path) for path in folder.iterdir()}
    # Pillow would clip these, where the decoder takes their upper halves.
    Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257).save(
        folder / "deep.png"
    )
    for name in (".DS_Store", "._grey.jpg", "Thumbs.db"):
        (folder / name).write_text("no image")
    return dict(sorted((expected | {"deep.png": photo.convert("L").convert("RGB")}).items()))


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize(
    "settings",
    [{}, {"resize": 23, "interpolation": "bicubic"}, {"resize": 19, "stretch": True}],
    ids=str,
)
def test_every_kind_of_file_gives_pillows_pixels(pool, tmp_path, settings):
    job = make_image_job(tmp_path, max_steps=1, optimizer={"learning_rate": 0, "sgd": {}})
    job.spec["data"]["images"] = settings
    same = models.Net(
        lambda net, x: net.scale(x.reshape(-1, 1)).view(x.size(0), -1),
        scale=torch.nn.Linear(1, 1, bias=False),
    )
    torch.nn.init.ones_(same.scale.weight)
    models.Case(same, models.floats(3, SIZE, SIZE)).export(tmp_path / "model.pt2")
    pool.run(job, "cpu")
    expected = write_odd_images(tmp_path / "odd")
    muster("predict", job.output, tmp_path / "odd", "--output", tmp_path / "pixels.safetensors")
    pixels = load_file(tmp_path / "pixels.safetensors")["output"]
    for (name, image), ours in zip(expected.items(), pixels, strict=True):
        assert (ours - images.transform(image, settings).flatten()).abs().max() < 1e-6, name


def write_tar(path, samples, label_file, kind):
    with tarfile.open(path, "w", format=kind) as archive:
        for file, label in samples:
            key = f"{'long-' * 25}/{Path(file).stem}"
            members = {key + Path(file).suffix: Path(file).read_bytes()} | label_file(key, label)
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def as_shards(folder, samples):
    (folder / "shards").mkdir()
    kinds = [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT]
    files = [
        lambda key, label: {f"{key}.cls": b"%d\n" % label},
        lambda key, label: {f"{key}.json": b'{"label": %d}' % label},
        lambda key, label: {f"{key}.CLS": b"%d" % label, f"{key}.txt": b"a caption"},
    ]
    for index, (kind, label_file) in enumerate(zip(kinds, files, strict=True)):
        write_tar(folder / f"shards/{index}.tar", samples[10 * index :][:10], label_file, kind)
    return {"train": str(folder / "shards")}


def as_joined_shards(folder, samples):
    shards = sorted(Path(as_shards(folder, samples)["train"]).iterdir())
    (folder / "all.tar").write_bytes(b"".join(it.read_bytes() for it in shards))
    return {"train": str(folder / "all.tar")}


def as_hugging_face(folder, samples):
    cells = [{"bytes": Path(file).read_bytes(), "path": None} for file, _ in samples]
    cells[3] = {"bytes": None, "path": samples[3][0]}
    about = {
        "info": {"features": {"label": {"names": ["d", "c", "b", "a"], "_type": "ClassLabel"}}}
    }
    table = pa.table(
        {"image": cells, "label": [label for _, label in samples]},
        metadata={"huggingface": json.dumps(about)},
    )
    pq.write_table(table, folder / "rows.parquet", row_group_size=7)
    return {"train": str(folder / "rows.parquet")}


def as_parquet_of_paths(folder, samples):
    files, labels = zip(*samples, strict=True)
    pq.write_table(pa.table({"kind": labels, "file": files}), folder / "rows.parquet")
    return {"train": str(folder / "rows.parquet"), "label": "kind"}


def as_spreadsheet(folder, samples):
    lines = [f"{'abcd'[label]};{Path(file).relative_to(folder)}" for file, label in samples]
    text = "\ufeffMy photos\n\nLabel;File\n" + "\n".join(lines).replace("/", "\\") + "\n;\n"
    (folder / "rows.csv").write_text(text, newline="\r\n")
    return {"train": str(folder / "rows.csv")}


@pytest.mark.parametrize(
    "write", [as_shards, as_joined_shards, as_hugging_face, as_parquet_of_paths, as_spreadsheet]
)
def test_every_container_gives_the_folders_result(pool, tmp_path, write):
    job = make_image_job(tmp_path, ALL_AUGMENTATIONS)
    data = write(tmp_path, ImageFolder(job.spec["data"]["train"]).samples)
    other = job.variant("other", data=data | {"images": job.spec["data"]["images"]})
    assert distance(pool.run(other, "cpu").weights(), pool.run(job, "cpu").weights()) == 0


def test_a_built_in_model_needs_only_a_size_and_short_forms_hold(pool, tmp_path):
    job = make_image_job(tmp_path, model={"mlp": {"hidden": [5]}})
    job.spec["data"]["images"] = {}
    assert "data.images.size: is required" in failure(pool, job)
    long = {"flip": True, "random_resized_crop": {}, "mixup": {"alpha": 0.3}}
    short = ["flip", "random_resized_crop", {"mixup": 0.3}, {"cutmix": False}]
    jobs = [job.variant(name) for name in ("long", "short", "none")]
    for each, augment in zip(jobs, (long, short, None), strict=True):
        each.spec["data"]["images"] = {"size": 8, "augment": augment}
        pool.run(each, "cpu")
    assert distance(jobs[0].weights(), jobs[1].weights()) == 0
    assert distance(jobs[0].weights(), jobs[2].weights()) > 0.01


def absurd_png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", 60000, 60000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(bytes(99)))


def test_damaged_images_are_named_or_left_out(pool, tmp_path):
    job = make_image_job(tmp_path, {"random_resized_crop": {}})
    sound = pool.run(job.variant("sound"), "cpu")
    whole = io.BytesIO()
    next(images.photographs(1, 200, 300)).save(whole, "JPEG")
    damaged = {
        "cut.jpg": (whole.getvalue()[:-300], "Premature end"),
        "empty.png": (b"", "it is empty"),
        "page.jpg": (b"<html>", "not JPEG, PNG or WebP"),
        "absurd.png": (absurd_png(), "has 60000 x 60000 pixels"),
    }
    for name, (content, cause) in damaged.items():
        (path := tmp_path / "train/ant" / name).write_bytes(content)
        message = failure(pool, job.variant(path.stem))
        assert str(path) in message
        assert cause in message
        path.unlink()

    for name, (content, _) in damaged.items():
        (tmp_path / "train/9" / name).write_bytes(content)
    job.spec["data"]["images"]["max_damaged"] = 3
    assert "more than 3 are damaged" in failure(pool, job.variant("few"))
    job.spec["data"]["images"]["max_damaged"] = 4
    said = pool.submit(job, "cpu")
    assert all(name in said for name in damaged)
    assert distance(job.weights(), sound.weights()) == 0


def test_folders_that_would_be_misread_are_refused(pool, tmp_path):
    job = make_image_job(tmp_path)
    for name in ("bee", "wasp"):
        shutil.copytree(tmp_path / "val/ant", tmp_path / "val" / name)
    assert 'training has no class "bee", "wasp"' in failure(pool, job)
    for name in ("train", "val"):
        shutil.copytree(tmp_path / name, tmp_path / "all" / f"seg_{name}")
    splits = job.variant("splits", data={"train": str(tmp_path / "all")})
    assert "holds the splits" in failure(pool, splits)
    shutil.copytree(tmp_path / "train/ant", tmp_path / "train/Ant")
    assert 'is nearly "Ant"' in failure(pool, job.variant("twice"))
    shutil.copy(tmp_path / "train/10/0.jpg", tmp_path / "train")
    assert "0.jpg: is in no class's folder" in failure(pool, job.variant("loose"))


def test_a_write_through_a_flat_view_is_kept(pool, tmp_path):
    def forward(net, x):
        hidden = net.body(x) * 1
        hidden.flatten(1)[:, :20].mul_(0)
        return net.head(hidden.flatten(1))

    body = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, bias=False), torch.nn.BatchNorm2d(4))
    net = models.Net(forward, body=body, head=torch.nn.Linear(36, 3))
    job = models.Case(net, models.floats(3, 5, 5)).job(tmp_path)
    assert_matches(pool.run(job, "cpu"), eager.train(job, net))


def test_staging_copies_only_a_classs_images(pool, tmp_path):
    job = make_image_job(tmp_path)
    (tmp_path / "train/ant/thumbs").mkdir()
    (tmp_path / "train/ant/notes.docx").write_text("private")
    pool.cluster("cpu").run("submit", job.write(), "--stage", tmp_path / "stage", "--wait")
    assert_matches(job, images.train(job))
    assert list((tmp_path / "stage").rglob("*.webp"))
    assert not list((tmp_path / "stage").rglob("*.docx"))


def publish_vit(folder, **settings):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, num_hidden_layers=1, **sizes, **settings
    )
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def publish_trained_vit(folder):
    publish_vit(folder, id2label=dict(enumerate(reversed(CLASSES))))


def publish_timm(folder):
    own = {"input_size": (3, 32, 32), "crop_pct": 0.8}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=own)
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)


@pytest.mark.parametrize(
    ("publish", "settings"),
    [(publish_vit, {}), (publish_trained_vit, {}), (publish_timm, {"size": 48})],
)
def test_a_pretrained_model_gets_a_new_head_and_is_saved(
    pool, tmp_path, monkeypatch, publish, settings
):
    monkeypatch.setenv("MUSTER_PYTHON", sys.executable)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    publish(tmp_path / "base")
    spec = {
        "name": "job",
        "model": {"pretrained": {"name": str(tmp_path / "base")}},
        "data": {"train": images.write_folder(tmp_path / "train"), "images": settings},
        "loss_options": {"label_smoothing": 0.1},
        "optimizer": {"learning_rate": 0.01, "ema": {"decay": 0.5}},
        "batch_size": 10,
    }
    job = pool.run(Job(tmp_path, spec), "cpu")
    muster("save", job.output, tmp_path / "saved", "--ema")
    said = muster("predict", job.output, tmp_path / "train", "--ema").stdout
    predictions = list(csv.DictReader(said.splitlines()))
    assert len(predictions) == 30

    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "saved")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "saved")
    classes = CLASSES[::-1] if publish is publish_trained_vit else CLASSES
    assert tuple(model.config.id2label.values()) == classes
    photos = [images.open_upright(tmp_path / "train" / it["file"]) for it in predictions]
    pixels = processor(photos, return_tensors="pt")["pixel_values"]
    expected = model(pixels).logits.softmax(1)
    for line, shares in zip(predictions, expected, strict=True):
        # The processor of transformers rounds some pixels the other way.
        assert float(line["probability"]) == pytest.approx(
            shares[classes.index(line["class"])].item(), abs=3e-4
        )
    if publish is publish_timm:
        own = timm.create_model(f"local-dir:{tmp_path / 'saved'}", pretrained=True).eval()
        assert torch.allclose(own(pixels).softmax(1), expected)
