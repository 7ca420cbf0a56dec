"""Jobs with model.pretrained, from text to a folder that transformers loads."""

import csv
import json
import random
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.harness import text
from tests.harness.checks import assert_matches
from tests.harness.cluster import muster
from tests.harness.jobs import ADAMW, TOLERANCE, Job, distance
from tests.harness.unequal import padded, train_padded

pytest_plugins = ["tests.harness.fixtures"]


@pytest.fixture(scope="module", autouse=True)
def python():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUSTER_PYTHON", sys.executable)
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


def chat_job(folder, dtype=torch.float32):
    records, rows = text.chats(45)
    spec = {
        "name": "job",
        "model": {
            "pretrained": {"name": text.publish(folder, "llama", dtype), "lora": {"rank": 2}}
        },
        "data": {
            "train": text.write_lines(folder / "chats.jsonl", records),
            "validation": text.write_lines(folder / "held.jsonl", records[:8]),
        },
        "batch_size": 8,
        "ordering": {"sequential": {}},
        "optimizer": ADAMW,
        "log_every": 1,
    }
    return Job(folder, spec), rows


def base_of(job):
    return transformers.AutoModelForCausalLM.from_pretrained(
        job.spec["model"]["pretrained"]["name"]
    )


def expected_of(job, rows):
    torch.manual_seed(0)
    settings = peft.LoraConfig(
        task_type="CAUSAL_LM", r=2, lora_alpha=4, target_modules="all-linear"
    )
    module = peft.get_peft_model(base_of(job), settings)
    return train_padded(job.variant("eager", loss="model"), module, rows)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, python):
    job, rows = chat_job(tmp_path_factory.mktemp("chats"))
    return job, rows, muster("train", job.write(), "--workers", 2)


def test_chats_train_as_in_pytorch(trained):
    job, rows, said = trained
    assert_matches(job, expected_of(job, rows), 2e-5)
    assert (
        f"chats.jsonl: 45 rows of {sum(len(it['labels']) for it in rows):,} tokens" in said.stderr
    )
    assert "laid end to end" in said.stdout
    assert f"muster save {job.output} FOLDER" in said.stdout


@pytest.mark.parametrize("merge", [False, True])
def test_the_saved_folder_loads(trained, tmp_path, merge):
    job, rows, _ = trained
    muster("save", job.output, tmp_path / "saved", *["--merge"] * merge)
    assert (tmp_path / "saved/adapter_config.json").exists() != merge
    if merge:
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    else:
        model = peft.PeftModel.from_pretrained(base_of(job), tmp_path / "saved")
    loss = job.summary()["validation"]["loss"]
    assert model(**padded(rows[:8])).loss.item() == pytest.approx(loss, abs=TOLERANCE)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "saved").chat_template


def test_a_killed_worker_changes_nothing_and_the_cache_is_used(trained, cluster):
    undisturbed = trained[0]
    job = undisturbed.variant("killed", workers={"min": 1, "max": 2})
    cluster.start_workers("forward:4:kill", "")
    assert "exporting" not in cluster.run("submit", job.write()).stderr
    cluster.await_state(job)
    assert cluster.unfired_faults() == []
    assert distance(job.weights(), undisturbed.weights()) < TOLERANCE


def test_a_bfloat16_base_stays_so_with_and_without_the_instructions(tmp_path, monkeypatch):
    job, rows = chat_job(tmp_path, torch.bfloat16)
    job.spec["optimizer"] = {"learning_rate": 1, "sgd": {}}
    expected = expected_of(job, rows)
    for capability in ("", "avx2"):
        if capability:
            monkeypatch.setenv("ATEN_CPU_CAPABILITY", capability)
        assert "laid end to end" in muster("train", job.write(), "--overwrite").stdout
        for name, values in load_file(job.output / "model.safetensors").items():
            assert values.dtype == (torch.float32 if "lora" in name else torch.bfloat16)
            wanted = torch.from_numpy(expected.weights[name])
            assert (values - wanted).norm() <= 0.03 * wanted.norm(), name


def test_a_classifier_answers_with_names(tmp_path):
    draw = random.Random(0)
    words = {"low, even": text.WORDS[:10], "high": text.WORDS[-10:]}
    with (tmp_path / "rows.csv").open("w") as file:
        rows = [(name, text.sentence(draw, words[name])) for name in list(words) * 64]
        csv.writer(file, delimiter=";").writerows([("Tickets",), (), ("Team", "Body"), *rows])
    text.publish(tmp_path, "distilbert")
    spec = {
        "name": "job",
        "model": {"pretrained": {"name": "distilbert"}},
        "data": {"train": "rows.csv", "text": "body", "label": "team"},
        "batch_size": 16,
        "epochs": 8,
        "optimizer": {"learning_rate": 0.01},
    }
    job = Job(tmp_path, spec)
    muster("train", job.write())
    (tmp_path / "new.txt").write_text("w1 w2 w3\nw128 w129 w125 w127\n")
    lines = muster("predict", job.output, tmp_path / "new.txt").stdout.splitlines()
    assert [row[0] for row in csv.reader(lines[1:])] == list(words)
    muster("save", job.output, tmp_path / "saved")
    classify = transformers.pipeline("text-classification", str(tmp_path / "saved"))
    assert classify("w1 w2 w3")[0] == {
        "label": "low, even",
        "score": pytest.approx(float(lines[1].rpartition(",")[2]), abs=TOLERANCE),
    }


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_a_classifiers_adapter_has_its_classes_and_all_that_the_base_lacks(tmp_path, kind):
    rows = [{"text": f"w{it} w{it + 1}", "label": "abc"[it % 3]} for it in range(12)]
    data = {"train": text.write_lines(tmp_path / "rows.jsonl", rows)}
    model = {"pretrained": {"name": text.publish(tmp_path, kind), "lora": {}}}
    job = Job(tmp_path, {"name": "job", "model": model, "data": data, "batch_size": 4})
    muster("train", job.write())
    muster("save", job.output, tmp_path / "saved")
    muster("predict", job.output, data["train"], "--output", tmp_path / "logits.safetensors")
    config = transformers.AutoConfig.from_pretrained(tmp_path / "saved")
    assert list(config.id2label.values()) == list("abc")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path / kind, config=config
    )
    saved = peft.PeftModel.from_pretrained(base, tmp_path / "saved")
    logits = saved(torch.tensor([text.token_ids(it["text"]) for it in rows])).logits
    wanted = load_file(tmp_path / "logits.safetensors")["output"]
    torch.testing.assert_close(logits, wanted, rtol=0, atol=1e-6)


def test_sequence_to_sequence_is_scored_as_in_transformers(tmp_path):
    draw = random.Random(0)
    pairs = [{"prompt": text.sentence(draw), "completion": text.sentence(draw)} for _ in range(9)]
    data = {"train": text.write_lines(tmp_path / "pairs.jsonl", pairs)}
    model = {"pretrained": {"name": text.publish(tmp_path, "t5")}}
    job = Job(tmp_path, {"name": "job", "model": model, "data": data, "batch_size": 4})
    muster("train", job.write())
    muster("save", job.output, tmp_path / "saved")
    names = {"input_ids": "prompt", "labels": "completion"}
    rows = [{k: torch.tensor(text.token_ids(it[v])) for k, v in names.items()} for it in pairs]
    saved = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "saved")
    scored = json.loads(muster("eval", job.output, data["train"], "--json").stdout)
    assert scored["loss"] == pytest.approx(saved(**padded(rows, mask=True)).loss.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("python_path", "setting", "message"),
    [
        ("/missing/python", "seed=1", "install Python with torch, transformers"),
        ("/bin/false", "loss=model", "loss: cannot be used with model.pretrained"),
        ("/bin/false", "batch_size=0", "batch_size: 0"),
        ("/bin/false", "model.pretrained.lora.rank=0", "model.pretrained.lora.rank: 0"),
    ],
)
def test_mistakes_are_found_before_preparing(trained, monkeypatch, python_path, setting, message):
    monkeypatch.setenv("MUSTER_PYTHON", python_path)
    assert message in muster("train", trained[0].write(), "--set", setting, check=False).stderr


def test_a_python_without_the_libraries_is_told_what_to_install(trained, tmp_path, monkeypatch):
    bare = Path(tmp_path, "python")
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setenv("MUSTER_PYTHON", str(bare))
    said = muster("train", trained[0].write(), check=False).stderr
    assert "-m pip install torch safetensors transformers tokenizers peft pyarrow" in said
