"""One suite over a tiny model of each family."""

from itertools import count, takewhile

import pytest
import torch
import transformers

from cheatcode_fairseq import api
from cheatcode_fairseq.backends.huggingface import greedy_search, shared_prefix
from cheatcode_fairseq.backends.huggingface.adapter_hooks import build_adapter
from cheatcode_fairseq.core.progress import Display
from cheatcode_fairseq.core.rungs import list_code_rungs
from cheatcode_fairseq.ladders.config import AdaptiveFinetuningConfig, DecodingConfig
from cheatcode_fairseq.ladders.finetuning import Finetuner
from cheatcode_fairseq.ladders.rung_evaluation import RungEvaluator
from tests.support import read_lines

LANGS = ("de", "en")
CHAT_INPUT = (
    "<|start|>user\nTranslate this German text into English. Reply with only the translation.\n\n"
    "German: {}\nEnglish:<|end|>\n<|start|>assistant\n"
)
# What a user of each family passes to transformers: the input, its tag and the target's tag.
USAGE = {
    "marian": (">>eng<< {}", None, None),
    "m2m100": ("{}", "de", "__en__"),
    "nllb": ("{}", "deu_Latn", "eng_Latn"),
    "mbart25": ("{}", "de_DE", "en_XX"),
    "mbart50": ("{}", "de_DE", "en_XX"),
    "t5": ("German to English: {}", None, None),
    "chat": (CHAT_INPUT, None, None),
    "completion": ("German: {}\nEnglish:", None, None),
}


@pytest.fixture(params=USAGE)
def family(request):
    return request.param


@pytest.fixture
def translator(family, tiny_models):
    model = api.HuggingFaceModel(tiny_models.save_model(family))
    settings = DecodingConfig(beam=3, max_length_ratio=0.001)  # so the limit is 20 tokens
    return model.load_translator(LANGS, settings, "fp32")


def attach_random_adapter(host):
    """Attach an adapter whose zero-initialised layers are random, as they are after training."""
    torch.manual_seed(0)
    host.attach_adapter(build_adapter(host.model, list_code_rungs("nested", 25)))
    for name, weight in host.get_trainable_module().named_parameters():
        if name.endswith("weight") and not weight.any():
            torch.nn.init.normal_(weight, std=0.2)


def generate_with_transformers(path, family, source, beam_size):
    template, source_tag, target_tag = USAGE[family]
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    is_causal = family in ("chat", "completion")
    kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM
    options = {"num_beams": beam_size, "max_new_tokens": 20}
    if source_tag:
        tokenizer.src_lang = source_tag
        key = "decoder_start_token_id" if family == "mbart25" else "forced_bos_token_id"
        options[key] = tokenizer.convert_tokens_to_ids(target_tag)
        options["max_new_tokens"] += family != "mbart25"
    if is_causal:
        end_token = "<|end|>" if family == "chat" else "Ċ"
        options["eos_token_id"] = tokenizer.convert_tokens_to_ids([end_token, "<|eos|>"])
    inputs = tokenizer(template.format(source), return_tensors="pt")
    ids = kind.from_pretrained(path).generate(**inputs, **options)[0].tolist()
    return (
        ids[inputs["input_ids"].size(1) :]
        if is_causal
        else ids[1 + ("forced_bos_token_id" in options) :]
    )


@pytest.mark.parametrize("beam_size", [1, 3])
def test_baseline_equals_generate(family, tiny_models, translator, test_lines, beam_size):
    translator.settings = translator.settings.model_copy(update={"beam": beam_size})
    path, sources = tiny_models.save_model(family), test_lines[0][:3]
    # A random model may write only special tokens, so compare the ids and not the text.
    tokenizer = translator.tokenizer
    end_ids = translator.host.model.generation_config.eos_token_id
    tokenizer.decode_tokens = lambda ids: list(takewhile(lambda i: i not in end_ids, ids))
    expected = [
        tokenizer.decode_tokens(generate_with_transformers(path, family, s, beam_size))
        for s in sources
    ]
    assert translator.translate(sources) == expected


def test_target_round_trips_and_spans_cover_its_characters(translator, test_lines):
    tokenizer = translator.tokenizer
    for text in test_lines[0]:  # German, whose umlauts a byte-level vocabulary may split
        (ids,) = tokenizer.encode_targets([text])
        spans = tokenizer.get_token_spans(text)
        assert tokenizer.decode_tokens(ids) == text
        assert len(spans) == len(ids) == len(tokenizer.split_target(text))
        covered = {index for start, end in spans for index in range(start, end)}
        assert covered == {index for index, character in enumerate(text) if character != " "}


def test_special_token_text_and_braces_stay_text(translator):
    tokenizer = translator.tokenizer
    control_ids = tokenizer.special_tokens.keys() - {tokenizer.tokenizer.unk_token_id}
    if tokenizer.tokenizer.unk_token == tokenizer.tokenizer.eos_token:
        control_ids = tokenizer.special_tokens.keys()
    text = "Er sagte {source} {0} {{ x }} " + " ".join(list(tokenizer.special_tokens.values())[:8])
    for encode in (tokenizer.encode_sources, tokenizer.encode_targets):
        plain, marked = ([i for i in ids if i in control_ids] for ids in encode(["Er sagte", text]))
        assert marked == plain
    if not tokenizer.is_encoder_decoder:
        assert tokenizer.decode_tokens(tokenizer.encode_targets([text])[0]) == text
        assert text in tokenizer.tokenizer.decode(tokenizer.encode_sources([text])[0])


@pytest.mark.parametrize("encoder_name", ["geometric", "paper"])
def test_untrained_adapter_leaves_scores_unchanged(translator, test_lines, encoder_name):
    expected = translator.force(*test_lines)
    translator.host.attach_adapter(
        build_adapter(translator.host.model, list_code_rungs("nested", 25), encoder_name)
    )
    for rung in ("cc8f", "cc2v"):
        assert translator.force(*test_lines, translator.encode(test_lines[1], rung)) == expected


@pytest.mark.parametrize("rung", ["cc8f", "cc2v"])
def test_scores_depend_on_the_code_and_not_on_the_batch(translator, test_lines, rung):
    attach_random_adapter(translator.host)
    sources, references = test_lines
    codes = translator.encode(references, rung)
    batched = translator.force(sources, references, codes)
    swapped = translator.force(sources, references, codes.select([1, 2, 3, 4, 5, 0]))
    for index, line in enumerate(batched):
        (alone,) = translator.force([sources[index]], [references[index]], codes.select([index]))
        assert alone.bits == pytest.approx(line.bits, abs=2e-3)
        assert swapped[index].bits != pytest.approx(line.bits, abs=2e-2)


def test_beam_search_reorders_the_adapter_state(translator, test_lines, monkeypatch):
    """The search's score for its result must equal that of a teacher-forced pass."""
    host, tokenizer = translator.host, translator.tokenizer
    attach_random_adapter(host)
    sources = tokenizer.encode_sources(test_lines[0])
    code = translator.encode(test_lines[1], "cc25f").build_model_input(host.adapter.encoder)
    generate, outputs = host.model.generate, []

    def record_output(**arguments):
        options = {"length_penalty": 0, "forced_eos_token_id": None, "output_scores": True}
        outputs.append(generate(**arguments, **options, return_dict_in_generate=True))
        return outputs[0].sequences

    monkeypatch.setattr(host.model, "generate", record_output)
    hypotheses = host.generate_tokens(tokenizer.build_batch(sources, [[]] * 6), code, 3, 8)
    ids = outputs[0].sequences[:, len(tokenizer.decoder_prefix) or max(map(len, sources)) :]
    targets = [
        row[: len(best) + 1] for row, (best, _) in zip(ids.tolist(), hypotheses, strict=True)
    ]
    batch = tokenizer.build_batch(sources, targets)
    lprobs = host.compute_logits(batch, code).log_softmax(2).gather(2, batch.target_ids[..., None])
    scores = (lprobs[..., 0] * batch.target_mask).sum(1)
    torch.testing.assert_close(scores, outputs[0].sequences_scores, atol=2e-3, rtol=0)


@pytest.mark.parametrize("rung", [None, "cc8f"])
def test_removing_ended_rows_preserves_a_greedy_search(translator, test_lines, rung, monkeypatch):
    host, tokenizer, code = translator.host, translator.tokenizer, None
    if rung:
        attach_random_adapter(host)
        code = translator.encode(test_lines[1], rung).build_model_input(host.adapter.encoder)
    batch = tokenizer.build_batch(tokenizer.encode_sources(test_lines[0]), [[]] * 6)

    def end_rows_by_source_length(model, args, kwargs, output):
        """A random model never ends, so make each row end at a step that its source determines."""
        step = next(steps)
        assert step == 0 or kwargs.get("decoder_input_ids", kwargs.get("input_ids")).size(1) == 1
        has_ended = (kwargs["attention_mask"].sum(1) + step) % 7 == 0
        output.logits[has_ended, -1, tokenizer.end_id] = 1e4

    host.model.register_forward_hook(end_rows_by_source_length, with_kwargs=True)
    results = []
    for fraction in (0.01, 2):
        steps = count()
        monkeypatch.setattr(greedy_search, "MAX_ENDED_FRACTION", fraction)
        results.append(host.generate_tokens(batch, code, 1, 10))
    assert results[0] == results[1]
    assert len({len(ids) for ids, _ in results[0]}) > 1


@pytest.mark.parametrize("family", ["chat"])
@pytest.mark.parametrize("rung", [None, "cc8f"])
def test_sharing_the_prompt_preserves_logits_and_gradients(
    translator, test_lines, rung, monkeypatch
):
    host, tokenizer, code = translator.host, translator.tokenizer, None
    if rung:
        attach_random_adapter(host)
        code = translator.encode(test_lines[1], rung).build_model_input(host.adapter.encoder)
    host.unfreeze_weights("full")
    sources, targets = (
        tokenizer.encode_sources(test_lines[0]),
        tokenizer.encode_targets(test_lines[1]),
    )
    batch, results = tokenizer.build_batch(sources, targets), []
    rest, _ = shared_prefix.split_shared_prefix(host.model, batch)
    assert rest.source_ids.size(1) < batch.source_ids.size(1) - 20
    for min_saved_tokens in (1, 10**9):
        monkeypatch.setattr(shared_prefix, "MIN_SAVED_TOKENS", min_saved_tokens)
        logits = host.compute_logits(batch, code)[batch.target_mask]
        loss = logits.logsumexp(1).mean()
        results.append((logits, torch.autograd.grad(loss, list(host.model.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_finetuning_climbs_to_the_reference_in_6_to_15_rungs(translator, test_lines, tmp_path):
    host, pairs = translator.host, list(zip(*test_lines, strict=True))
    host.unfreeze_weights("full")
    settings = DecodingConfig(beam=1, max_length_ratio=0.001)  # so the references set the limit
    evaluator = RungEvaluator(host, translator.tokenizer, pairs, settings)
    finetuner = Finetuner(host, evaluator, AdaptiveFinetuningConfig(), 1, tmp_path)
    schedule = finetuner.run_ladder(lambda name: tmp_path / f"{name}.en", Display(quiet=True))
    assert 6 <= len(schedule.rung_updates) <= 15
    top = f"iter{schedule.rung_updates[-1]}"
    assert (
        read_lines(tmp_path / f"{top}.en")
        == evaluator.translator.search_translations(test_lines[0], None, test_lines[1]).lines
        == test_lines[1]
    )
    assert [path.name for path in tmp_path.glob("*.safetensors")] == [f"{top}.safetensors"]
