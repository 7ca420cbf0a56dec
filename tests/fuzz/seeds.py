"""Valid inputs for each parser, as the parts that are mutated separately."""

import io
import json
import tarfile
import warnings
import zipfile

import torch
from PIL import Image
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

type Parts = list[bytes]

RECORDS = (
    "data/weights/model_weights_config.json",
    "data/constants/model_constants_config.json",
    "models/model.json",
)


class Blocks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.constant = torch.ones(3)

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            scale = x.abs().mean(0) + self.constant
        with torch.autocast("cpu", torch.bfloat16):
            x = self.linear(x * scale)
        x = x.float()
        chosen: Tensor = torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t * 2, (x,))
        return chosen


class Tied(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids: Tensor, labels: Tensor) -> tuple[Tensor, int]:
        logits = self.head(self.embed(ids))[:, :-1]
        return F.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten()), ids.shape[0] * 2


class Lists(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4))
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor, keep: Tensor) -> tuple[Tensor, int]:
        a, b = (x * self.weight).type_as(x).chunk(2, -1)
        mixed = F.scaled_dot_product_attention(a, b, b, dropout_p=0.1).masked_fill(keep, -torch.inf)
        return torch.cat([mixed[:, torch.arange(1)], a.max(1, keepdim=True)[0]], 1), 3


def export(module: nn.Module, *example: Tensor) -> Parts:
    rows = torch.export.Dim("rows")
    # torch.cond warns that it compiles its branches.
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, example, dynamic_shapes=[{0: rows} for _ in example])
    file = io.BytesIO()
    torch.export.save(program, file)
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        texts = [archive.read(f"{root}/{record}") for record in RECORDS]
    # Muster does not read these, and they would take most of the time.
    unread = {"stack_trace", "source_fn_stack", "torch_fn", "from_node", "module_call_graph"}
    trees = [
        json.loads(text, object_hook=lambda o: {k: v for k, v in o.items() if k not in unread})
        for text in texts
    ]
    return [json.dumps(tree, separators=(",", ":")).encode() for tree in trees]


def graphs() -> list[Parts]:
    ids = torch.zeros(2, 3, dtype=torch.long)
    norm = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.Dropout())
    return [
        export(norm, torch.ones(2, 3)),
        export(Blocks(), torch.ones(2, 3)),
        export(Tied(), ids, ids.clone()),
        export(Lists(), torch.ones(2, 3, 4), torch.ones(2, 3, 2, dtype=torch.bool)),
    ]


def safetensors() -> list[Parts]:
    """The header, and the tensors' bytes."""
    tensors = {"empty": torch.ones(0, 2), "one": torch.tensor(True), "x": torch.ones(2, 3).half()}
    files = [save(tensors), save({"0.bias": torch.ones(3)}, {"step": "6"})]
    ends = [8 + int.from_bytes(file[:8], "little") for file in files]
    return [[file[8:end], file[end:]] for file, end in zip(files, ends, strict=True)]


def manifests() -> list[Parts]:
    """Without its own checksum, which the parser's driver adds. It lists an empty file."""
    standing = {"step": 6, "best_step": 3, "best_loss": 0.5, "loss_to_beat": 0.5, "misses": 1}
    manifest = {
        "format_version": 1,
        "job_uid": "61b41aee",
        "generation": 1,
        "counters": {"step": 6, "updates": 6, "examples": 16, "loss": 1.1, "standing": standing},
        "identity": {"model": "linear 2-3 with mse", "optimizer": "adamw"},
        "learning_rate": 0.1,
        "files": [{"name": "empty", "size_bytes": 0, "crc32c": 0}],
    }
    return [[json.dumps(manifest).encode()]]


def zips() -> list[Parts]:
    """PyTorch writes a zip64 directory, and zipfile a plain one."""
    saved, plain = io.BytesIO(), io.BytesIO()
    torch.save(torch.ones(1), saved)
    with zipfile.ZipFile(plain, "w") as archive:
        archive.writestr("root/record", "bytes")
    return [[saved.getvalue()], [plain.getvalue()]]


def tars() -> list[Parts]:
    """A long name takes another form in each format."""
    archives = []
    for kind in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        member = tarfile.TarInfo("long/" * 25 + "0.cls")
        member.size = 1
        archives.append([member.tobuf(kind) + b"3".ljust(1024, b"\0")])
    return archives


def images() -> list[Parts]:
    exif = Image.Exif()
    exif[0x112] = 6
    image = Image.effect_mandelbrot((40, 21), (-2, -1, 1, 1), 30)
    files = []
    for mode, kind in [("RGB", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "WEBP")]:
        image.convert(mode).save(file := io.BytesIO(), kind, exif=exif, progressive=mode == "CMYK")
        files.append([file.getvalue()])
    return files


def guards() -> list[Parts]:
    return [
        [b"(L['x'].size()[1] % 4) == 0 and not max(3, L['a'][0].size()[0])**2 >= 1e3"],
        [b"math.floor(L['x'].stride()[0] / -2.5) // 3 != L['x'].storage_offset() or True"],
    ]


def proxies() -> list[Parts]:
    return [[b"http://me:word@[::2]:3128/\n.corp.example,10.16.0.0/12, fe00::/9,s3:9000,*.lab"]]
