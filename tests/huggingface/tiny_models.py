"""A tiny, randomly initialised model of each family, with a tokenizer for the synthetic corpus."""

import json

import sentencepiece
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as NLLB_TAGS

FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
BART_SHAPE = {
    "d_model": 64,
    "max_position_embeddings": 256,
    "init_std": 0.1,  # so that the output depends on the input
    **{
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 2, "attention_heads": 2, "ffn_dim": 64}.items()
    },
}


class TinyModels:
    """Each `build_<family>` method returns a tokenizer and a configuration."""

    def __init__(self, corpus, directory):
        self.directory = directory
        self.files = [str(corpus / f"train.{lang}") for lang in ("de", "en")]
        sentencepiece.SentencePieceTrainer.train(
            input=self.files,
            model_prefix=directory / "pieces",
            vocab_size=300,
            character_coverage=1,
            required_chars=":",
            minloglevel=2,
        )
        self.spm_path = str(directory / "pieces.model")
        model = sentencepiece.SentencePieceProcessor(self.spm_path)
        self.pieces = [(model.id_to_piece(i), model.get_score(i)) for i in range(3, len(model))]

    def save_model(self, family):
        path = self.directory / family
        if not path.exists():
            tokenizer, config = getattr(self, f"build_{family}")()
            config.vocab_size = max(tokenizer.get_vocab().values()) + 1
            config.vocab_size += (
                103 if family == "m2m100" else 3
            )  # its language tags; padding, as in T5
            config.pad_token_id, config.eos_token_id = (
                tokenizer.pad_token_id,
                tokenizer.eos_token_id,
            )
            if family == "marian":
                config.decoder_vocab_size = config.vocab_size
            kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
            torch.manual_seed(0)
            model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
            for name, weight in model.named_parameters():
                if "relative_attention_bias" in name:  # or T5 could barely tell positions apart
                    torch.nn.init.normal_(weight, std=3)
            model.save_pretrained(path)
            tokenizer.save_pretrained(path)
        return path

    def build_marian(self):
        tokens = ["</s>", "<unk>", "<pad>", ">>eng<<", ">>fra<<", *dict(self.pieces)]
        vocabulary = self._write_vocabulary("marian", tokens)
        tokenizer = transformers.MarianTokenizer(
            self.spm_path, self.spm_path, vocabulary, source_lang="de", target_lang="mul"
        )
        return tokenizer, transformers.MarianConfig(**BART_SHAPE, decoder_start_token_id=2)

    def build_m2m100(self):
        vocabulary = self._write_vocabulary("m2m100", [*FAIRSEQ_SPECIALS, *dict(self.pieces)])
        tokenizer = transformers.M2M100Tokenizer(vocabulary, self.spm_path)
        return tokenizer, transformers.M2M100Config(**BART_SHAPE)

    def build_nllb(self):
        vocabulary, merges = self._train_bpe(SentencePieceBPETokenizer(), 300, FAIRSEQ_SPECIALS)
        tokenizer = transformers.NllbTokenizer(vocabulary, merges, extra_special_tokens=NLLB_TAGS)
        return tokenizer, transformers.M2M100Config(**BART_SHAPE)

    def build_mbart25(self):
        vocabulary = [(token, 0.0) for token in FAIRSEQ_SPECIALS] + self.pieces
        return transformers.MBartTokenizer(vocabulary), transformers.MBartConfig(**BART_SHAPE)

    def build_mbart50(self):
        tokenizer = transformers.MBart50Tokenizer([("", 0.0)] * 3 + self.pieces)
        return tokenizer, transformers.MBartConfig(**BART_SHAPE, decoder_start_token_id=2)

    def build_t5(self):
        vocabulary = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")] + self.pieces
        config = transformers.T5Config(
            **{"d_model": 64, "d_kv": 32, "d_ff": 64, "num_layers": 2, "num_heads": 2},
            decoder_start_token_id=0,
            task_specific_params={"translation_de_to_en": {"prefix": "German to English: "}},
        )
        return transformers.T5Tokenizer(vocabulary, extra_ids=0), config

    def build_chat(self):
        tokenizer = self._build_byte_tokenizer(["<|eos|>", "<|start|>", "<|end|>"])
        tokenizer.chat_template = CHAT_TEMPLATE
        shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
        return tokenizer, transformers.LlamaConfig(
            **shape, num_attention_heads=2, initializer_range=0.1
        )

    def build_completion(self):
        """Like GPT-2, it has absolute positions, no padding token and no chat template."""
        config = transformers.GPT2Config(
            n_embd=64, n_layer=2, n_head=2, n_positions=256, initializer_range=0.1, bos_token_id=0
        )
        return self._build_byte_tokenizer(["<|eos|>"]), config

    def _build_byte_tokenizer(self, special_tokens):
        vocabulary, merges = self._train_bpe(ByteLevelBPETokenizer(), 500, special_tokens)
        return transformers.GPT2Tokenizer(
            vocabulary,
            merges,
            **dict.fromkeys(("bos_token", "eos_token", "unk_token"), special_tokens[0]),
            extra_special_tokens=special_tokens[1:],
        )

    def _train_bpe(self, tokenizer, size, special_tokens):
        tokenizer.train(self.files, size, special_tokens=special_tokens, show_progress=False)
        model = json.loads(tokenizer.to_str())["model"]
        return model["vocab"], list(map(tuple, model["merges"]))

    def _write_vocabulary(self, name, tokens):
        path = self.directory / f"{name}.json"
        path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        return str(path)
