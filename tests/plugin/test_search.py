"""The study's search, its proof and its batches, against fairseq's plain beam search."""

import math
from argparse import Namespace
from types import SimpleNamespace

import pytest
import torch

from cheatcode_fairseq.backends.fairseq import source_cache
from cheatcode_fairseq.backends.fairseq.search import is_provably_best, search_best_hypotheses
from cheatcode_fairseq.backends.fairseq.source_cache import SourceCache
from cheatcode_fairseq.core.rungs import CodeRung
from cheatcode_fairseq.ladders import batch_sizing
from cheatcode_fairseq.ladders.batch_sizing import BatchSizer, LineSize
from cheatcode_fairseq.plugin.patches.beam_search import use_fast_search
from tests.plugin.support import (
    build_search_model,
    build_task_and_model,
    collate_batch,
)


def search_batch(task, model, net_input, beam_size, limits):
    generator = task.build_generator([model], Namespace(beam=beam_size))
    with use_fast_search(generator) as fast:
        encoder_out = model.encoder.forward_torchscript(net_input)
        return search_best_hypotheses(fast, encoder_out, task.tgt_dict.eos(), torch.tensor(limits))


def search_stock(task, model, net_input, beam_size, limit):
    generator = task.build_generator([model], Namespace(beam=beam_size, max_len_b=limit))
    beams = generator.generate([model], {"net_input": net_input})
    return [best["tokens"][:-1].tolist() for best, *_ in beams]


@pytest.mark.parametrize("beam_size", [1, 4])
@pytest.mark.parametrize("rung", [None, "cc8f", "cc2v"])
def test_best_hypotheses_equal_stock_at_each_length_limit(data_directory, rung, beam_size):
    task, model = build_search_model(data_directory, has_code=bool(rung), end_bonus=4)
    sample = collate_batch(task, range(20))
    net_input = sample["net_input"]
    if rung:
        net_input |= {"cheat_tokens": sample["target"], "cheat_rung": CodeRung.parse_name(rung)}
    limits = [3, 15] * 10
    stock = {limit: search_stock(task, model, net_input, beam_size, limit) for limit in (3, 15)}
    expected = [stock[limit][row] for row, limit in enumerate(limits)]
    assert len(set(map(len, expected))) > 1
    assert search_batch(task, model, net_input, beam_size, limits) == expected


def build_bigram_model(data_directory, logits):
    """Return a task, a model whose logits are `logits[previous token]`, and one input."""
    task, model = build_task_and_model(data_directory)
    model.decoder.register_forward_hook(
        lambda _, inputs, output: (logits[inputs[0][:, -1:]], output[1])
    )
    return task, model, collate_batch(task, [0])["net_input"]


def build_chain_logits(vocabulary_size, target, margin):
    logits = torch.zeros(vocabulary_size, vocabulary_size)
    logits[[2, *target], [*target, 2]] = margin  # 2 starts and ends a sentence
    return logits


def test_search_completes_a_majority_hypothesis_that_stock_abandons(data_directory):
    target = list(range(10, 18))
    logits = build_chain_logits(len(build_task_and_model(data_directory)[0].tgt_dict), target, 14)
    logits[target[:-1], 2] = 8  # the second choice is always to end
    task, model, net_input = build_bigram_model(data_directory, logits)
    assert search_stock(task, model, net_input, 3, 20) != [target]
    assert search_batch(task, model, net_input, 3, [20]) == [target]


@pytest.mark.parametrize("beam_size", [1, 3])
def test_proof_holds_and_rejects_a_target_that_a_longer_rival_beats(data_directory, beam_size):
    target, outcomes = [10, 11], set()
    logits = build_chain_logits(len(build_task_and_model(data_directory)[0].tgt_dict), target, 30)
    rival = list(range(20, 38))  # it costs nothing after its first token
    logits[rival, [*rival[1:], 2]] = 30
    task, model, net_input = build_bigram_model(data_directory, logits)
    for rival_logit in torch.linspace(26, 31, 21):
        logits[2, rival[0]] = rival_logit
        bits = -logits.log_softmax(1)[[2, *target], [*target, 2]] / math.log(2)
        is_proven = is_provably_best(bits.abs().tolist(), beam_size, 20)
        outcomes.add((is_proven, search_batch(task, model, net_input, beam_size, [20]) == [target]))
    assert outcomes - {(False, True)} == {(True, True), (False, False)}
    assert not is_provably_best([0.0], beam_size, 20)
    assert not is_provably_best([0.0] * 22, beam_size, 20)


@pytest.mark.parametrize("max_bytes", [0, 1 << 28])
def test_cached_sources_equal_fresh_encodings(data_directory, max_bytes, monkeypatch):
    monkeypatch.setattr(source_cache, "MAX_CACHE_BYTES", max_bytes)
    task, model = build_task_and_model(data_directory)
    cache, row_counts = SourceCache(model.encoder), []
    for rows in ([0, 1, 2, 3], [2, 7, 3, 3, 9]):
        ids = collate_batch(task, rows)["net_input"]["src_tokens"]
        mask, expected = ids.ne(task.src_dict.pad()), model.encoder(ids)["encoder_out"][0]
        with model.encoder.embed_tokens.register_forward_pre_hook(
            lambda _, inputs: row_counts.append(len(inputs[0]))
        ):
            actual = cache.encode_sources(ids, mask, store=True)["encoder_out"][0]
        torch.testing.assert_close(actual[mask.T], expected[mask.T])
    assert row_counts == [4, 2 if max_bytes else 5]


def list_batch_sizes(vocabulary_size, max_line_count=math.inf):
    host = SimpleNamespace(device=torch.device("cpu"), model=torch.nn.Linear(2500, 2500))
    batch_sizes = []

    def process_batch(indices):
        if len(indices) > max_line_count:
            raise torch.OutOfMemoryError
        batch_sizes.append(len(indices))
        return [-index for index in indices]

    sizes = [LineSize(16, 5, 340)] * 1400
    sizer = BatchSizer(4096, vocabulary_size)
    results = sizer.map_batches(process_batch, range(1400), sizes, host)
    assert list(results) == [(index, -index) for index in range(1400)]
    return batch_sizes


def test_batches_are_bounded_by_tokens_logits_and_memory(monkeypatch):
    assert max(list_batch_sizes(4000)) == 4096 // 16
    assert max(list_batch_sizes(250_000)) * 5 * 250_000 <= batch_sizing.MAX_LOGIT_COUNTS["cpu"]
    monkeypatch.setattr(batch_sizing, "measure_gpu_budget", lambda device: 16 << 30)
    assert list_batch_sizes(4000) == [1400]
    assert 500 < max(list_batch_sizes(250_000)) < (16 << 30) / (5 * 250_000 * 16)
    assert list_batch_sizes(4000, max_line_count=400) == [350] * 4
    with pytest.raises(torch.OutOfMemoryError):
        list_batch_sizes(4000, max_line_count=0)
