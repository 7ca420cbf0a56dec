"""muster.export on Hugging Face models, built from configs."""

import muster
import peft
import pytest
import torch
import transformers as hf

SIZES = {
    "vocab_size": 23,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 16,
}


def gpt2():
    config = hf.GPT2Config(vocab_size=23, n_embd=8, n_layer=1, n_head=2, n_positions=16)
    return hf.GPT2LMHeadModel(config)


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, num_key_value_heads=1))


def mistral():
    config = hf.MistralConfig(**SIZES, num_key_value_heads=1, sliding_window=7)
    return hf.MistralForCausalLM(config)


def bert():
    return hf.BertForMaskedLM(hf.BertConfig(**SIZES))


def lora():
    config = peft.LoraConfig(r=2, lora_dropout=0.1, fan_in_fan_out=True, task_type="CAUSAL_LM")
    return peft.get_peft_model(gpt2(), config)


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt2"


def seeded(function, **inputs):
    torch.manual_seed(1)
    return function(**inputs)


@pytest.mark.parametrize(("build", "shift"), [(gpt2, 1), (llama, 1), (bert, 0), (lora, 1)])
def test_returns_the_loss_and_its_count_for_any_padding_and_length(path, build, shift):
    module = build().eval()
    config = module.config.to_dict()
    ids = torch.randint(23, (1, 6))
    example = {"labels": ids, "input_ids": ids, "attention_mask": torch.ones_like(ids)}
    muster.export(module, example, path, dynamic=[1])
    assert list(path.parent.iterdir()) == [path]
    assert "forward" not in vars(module)
    assert module.config.to_dict() == config

    program = torch.export.load(path)
    assert program.graph_signature.user_inputs == ("input_ids", "attention_mask", "labels")
    assert program.state_dict.keys() == module.state_dict().keys()
    for name, parameter in module.named_parameters():
        assert program.state_dict[name].requires_grad == parameter.requires_grad

    ids = torch.randint(23, (3, 9))
    mask = torch.ones_like(ids)
    mask[0, :4] = mask[1, 7:] = 0
    labels = ids.masked_fill(mask == 0, -100)
    inputs = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    loss, count, _ = seeded(program.module(), **inputs)
    torch.testing.assert_close(loss, seeded(module.train(), **inputs).loss)
    assert count == (labels[:, shift:] != -100).sum()


def attention_arguments(program):
    (node,) = program.graph.find_nodes(
        op="call_function", target=torch.ops.aten.scaled_dot_product_attention.default
    )
    return node.normalized_arguments(program.graph_module, normalize_to_only_use_kwargs=True).kwargs


@pytest.mark.parametrize(
    ("build", "causal"),
    [(gpt2, True), (llama, True), (lora, True), (mistral, False), (bert, False)],
)
def test_a_decoder_of_bare_tokens_needs_no_mask_unless_it_has_a_window(path, build, causal):
    module, ids = build(), torch.randint(23, (3, 12))
    functions = dict(vars(hf.masking_utils))
    muster.export(module, {"input_ids": ids[:, :5], "labels": ids[:, :5]}, path, dynamic=[1])
    assert vars(hf.masking_utils) == functions
    program = torch.export.load(path)
    arguments = attention_arguments(program)
    assert arguments["is_causal"] == causal
    assert (arguments["attn_mask"] is None) == causal
    inputs = {"input_ids": ids, "labels": ids}
    logits = seeded(program.module(), **inputs)[2]
    torch.testing.assert_close(logits, seeded(module.train(), **inputs).logits)


def test_packed_sequences_keep_their_mask(path):
    module, ids = llama(), torch.randint(23, (2, 6))
    muster.export(module, {"input_ids": ids, "position_ids": torch.arange(6).repeat(2, 1)}, path)
    packed = {"input_ids": ids, "position_ids": torch.arange(3).repeat(2, 2)}
    logits = torch.export.load(path).module()(**packed)
    torch.testing.assert_close(logits[:, 3:], module(ids[:, 3:]).logits)


def restart_at_zeros(ids):
    places = torch.arange(ids.shape[1]).expand_as(ids)
    return places - torch.where(ids == 0, places, 0).cummax(1).values


def restart_at_three(ids):
    return torch.arange(ids.shape[1])[None] % 3


def packing_subclass(positions):
    class Packing(hf.LlamaForCausalLM):
        def forward(self, input_ids):
            return super().forward(input_ids, position_ids=positions(input_ids))

    return Packing(llama().config)


def packing_hook(positions):
    def add_positions(module, args, kwargs):
        return args, kwargs | {"position_ids": positions(kwargs["input_ids"])}

    module = llama()
    module.model.register_forward_pre_hook(add_positions, with_kwargs=True)
    return module


@pytest.mark.parametrize(
    ("build", "positions"),
    [
        (packing_subclass, restart_at_zeros),
        (packing_subclass, restart_at_three),
        (packing_hook, restart_at_zeros),
    ],
)
def test_sequences_that_the_model_packs_keep_their_mask(path, build, positions):
    module, ids = build(positions), torch.randint(1, 23, (2, 6))
    muster.export(module, {"input_ids": ids[:, :3]}, path, dynamic=[1])
    ids[:, 3] = 0
    logits = torch.export.load(path).module()(input_ids=ids)
    torch.testing.assert_close(logits[:, 3:], module(input_ids=ids[:, 3:]).logits)


def test_returns_logits_without_labels(path):
    module, ids = gpt2(), torch.randint(23, (3, 6))
    muster.export(module, ids[:2], path)
    logits = seeded(torch.export.load(path).module(), input_ids=ids)
    torch.testing.assert_close(logits, seeded(module, input_ids=ids).logits)


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [(3, torch.tensor([2, 0, -100]), 2), (1, torch.rand(3), 3), (2, torch.eye(3, 2), 3)],
    ids=["classes", "regression", "multi_label"],
)
def test_counts_the_rows_of_a_classifier(path, classes, labels, expected):
    module = hf.BertForSequenceClassification(hf.BertConfig(**SIZES, num_labels=classes))
    ids = torch.randint(23, (3, 6))
    muster.export(module, {"input_ids": ids[:2], "labels": labels[:2]}, path)
    assert torch.export.load(path).module()(input_ids=ids, labels=labels)[1] == expected


def test_leaves_the_module_as_it_was_after_a_refusal(path):
    module, ids = gpt2(), torch.randint(23, (2, 6))
    module.loss_function = lambda logits, labels, **_: logits.as_strided((1,), (1,)).sum()
    with pytest.raises(muster.ExportError, match="as_strided"):
        muster.export(module, {"input_ids": ids, "labels": ids}, path)
    assert "forward" not in vars(module)
    assert module.config.use_cache


def test_the_tolerance_follows_a_bfloat16_base_and_still_finds_a_hook(path):
    config = hf.LlamaConfig(**SIZES | {"num_hidden_layers": 6}, initializer_range=0.2)
    base = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    module = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear"))
    ids = torch.randint(23, (2, 12))
    example = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}
    muster.export(module, example, path, dynamic=[1])
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter.register_hook(lambda gradient: gradient / 2)
    with pytest.raises(muster.ExportError, match="in the gradient of"):
        muster.export(module, example, path)
