"""Samples text from a causal language model, to stand in for the data that it was trained on.

The mean change of the model's predictions on its own samples estimates how far it has moved from
its old self (Bansal and Sanghavi 2025). That holds only for its true distribution, so the sampling
is written out here: `generate` would apply the top-k and the penalties of the model's config.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from cl_runner.projection.checks import Refusal, require_positive, require_unsharded
from cl_runner.projection.network import evaluating

DEFAULT_LENGTH = 128
# Each token reads all of the weights, so many samples at once cost little more than one.
SAMPLES_AT_ONCE = 32


def own_samples(
    model: nn.Module,
    tokenizer: Any,
    num_tokens: int = 8192,
    *,
    length: int | None = None,
    batch_size: int = 4,
    seed: int = 0,
) -> list[dict[str, Tensor]]:
    """Return batches of text that a causal language model wrote itself, for `consolidate`.

    Every second sample continues a random first token, which spreads the text over many subjects.
    The others begin as the model's training data did. For a base model that is the start token. For
    a chat model it is the chat template up to the user's turn, and the model then writes both sides
    of a conversation, as in Magpie (Xu et al. 2024).

    Tokens are drawn at temperature 1, and `model.generation_config` is ignored. The model's mode
    and the global random generators stay as they are.

    Args:
        model: A causal language model of Hugging Face's, with or without PEFT's adapters.
        tokenizer: Its tokenizer. If that has a chat template, the model counts as a chat model.
        num_tokens: The number of tokens in all, which is rounded up to whole samples.
        length: The number of tokens in each sample. The default is 128, plus those that a chat
            template puts before the user's turn.
        batch_size: The number of samples in each batch. Fewer need less memory in `consolidate`.
        seed: The seed for drawing the tokens.

    Returns:
        Dicts of `input_ids` and `attention_mask` on the CPU, both of shape (samples, length).

    Example:
        guard = KFOGD(model)
        guard.attach(optimizer)
        guard.consolidate(own_samples(model, tokenizer))
    """
    _require_causal(model)
    require_plain_weights(model)
    chat = _ChatTemplate.of(tokenizer) if tokenizer.chat_template else None
    if length is None:
        length = DEFAULT_LENGTH + (len(chat.opening) if chat else 0)
    require_positive(num_tokens=num_tokens, length=length, batch_size=batch_size)
    if length > (most := getattr(model.config, "max_position_embeddings", None) or length):
        raise ValueError(f"The model reads at most {most} tokens, so lower `length` from {length}.")

    generator = torch.Generator().manual_seed(seed)
    texts = _begin_texts(tokenizer, chat, math.ceil(num_tokens / length), length, generator)
    with evaluating(model), tqdm(None, "Sampling", len(texts) * length, False, delay=2) as bar:
        for first in range(0, len(texts), SAMPLES_AT_ONCE):
            _write(model, texts[first : first + SAMPLES_AT_ONCE], length, generator, bar)
    batches = torch.tensor([text.tokens for text in texts]).split(batch_size)
    return [{"input_ids": each, "attention_mask": torch.ones_like(each)} for each in batches]


def require_plain_weights(model: nn.Module) -> None:
    """Refuse a model unless it has whole, unquantized weights on one device."""
    require_unsharded(model)
    weights = list(model.parameters())
    if len({each.device for each in weights}) > 1:
        raise Refusal("A guard needs all weights on one device, and these are spread over several.")
    # Libraries store quantized weights in integers, in 8-bit floats or in tensor classes of theirs.
    if getattr(model, "is_quantized", False) or not all(
        type(each) is nn.Parameter and each.is_floating_point() and each.element_size() > 1
        for each in weights
    ):
        raise Refusal("A guard does not serve quantized weights. Load them in bfloat16 or float32.")


def _require_causal(model: Any) -> None:
    if not (hasattr(model, "can_generate") and model.can_generate()):
        raise TypeError(f"own_samples needs a causal language model, not a {type(model).__name__}.")
    if model.config.is_encoder_decoder:
        raise TypeError("own_samples needs a causal language model, not an encoder-decoder.")


@dataclass(frozen=True)
class _ChatTemplate:
    """The tokens that a chat template puts around the turns."""

    opening: list[int]
    before_answer: list[int]
    before_question: list[int]
    ends_of_turn: set[int]

    @staticmethod
    def of(tokenizer: Any) -> "_ChatTemplate":
        mark = "TEXT-OF-A-TURN"
        turns = [{"role": role, "content": mark} for role in ("user", "assistant", "user")]
        text = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        if text.count(mark) != len(turns):
            raise ValueError("The tokenizer's chat template does not show each turn once.")
        opening, _, before_question, before_answer = (
            tokenizer.encode(part, add_special_tokens=False) for part in text.split(mark)
        )
        ends = _special_tokens(tokenizer) & {*before_answer, *before_question}
        return _ChatTemplate(
            opening, before_answer, before_question, ends | {tokenizer.eos_token_id}
        )


class _Text:
    """One sample, while it is being written. Given tokens take the place of the model's."""

    def __init__(self, beginning: Sequence[int]) -> None:
        self.tokens = [beginning[0]]
        self._given = deque(beginning[1:])

    def add(self, drawn: int) -> None:
        self.tokens.append(self._given.popleft() if self._given else drawn)


class _Conversation(_Text):
    """A sample in which the template's tokens follow each turn that the model ends."""

    def __init__(self, chat: _ChatTemplate, length: int) -> None:
        room = length - len(chat.opening) - len(chat.before_answer)
        if room < 2:
            raise ValueError(
                f"The chat template takes {length - room} tokens, so raise `length` from {length}."
            )
        super().__init__(chat.opening)
        self._chat, self._is_asking = chat, True
        # Some models never end the user's turn, and the answers matter most.
        self._longest_question = self._left_to_ask = room // 2

    def add(self, drawn: int) -> None:
        if not self._given:
            is_cut_off = self._is_asking and self._left_to_ask == 0
            self._left_to_ask -= 1
            if is_cut_off or drawn in self._chat.ends_of_turn:
                chat = self._chat
                self._given.extend(chat.before_answer if self._is_asking else chat.before_question)
                self._is_asking, self._left_to_ask = not self._is_asking, self._longest_question
        super().add(drawn)


def _begin_texts(
    tokenizer: Any, chat: _ChatTemplate | None, count: int, length: int, generator: torch.Generator
) -> list[_Text]:
    """Return samples that begin in turn as the training data did, and with a random token."""
    ordinary = sorted(set(tokenizer.get_vocab().values()) - _special_tokens(tokenizer))
    # Models such as GPT-2 and Qwen know only the token that separates documents.
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    # Others, such as Llama and Gemma, write nonsense unless every text has the start token.
    required = [start] if tokenizer.encode("a")[:1] == [start] else []
    texts: list[_Text] = []
    for number in range(count):
        if number % 2 == 0 and chat and chat.opening:
            texts.append(_Conversation(chat, length))
        elif number % 2 == 0 and start is not None:
            texts.append(_Text([start]))
        else:
            chosen = int(torch.randint(len(ordinary), (), generator=generator))
            texts.append(_Text([*required, ordinary[chosen]]))
    return texts


def _special_tokens(tokenizer: Any) -> set[int]:
    added = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return added | set(tokenizer.all_special_ids)


@torch.no_grad()
def _write(
    model: nn.Module, texts: Sequence[_Text], length: int, generator: torch.Generator, bar: tqdm
) -> None:
    """Continue the texts, which have one token each, to the given length."""
    device = next(model.parameters()).device
    cache: dict[str, Any] = {}  # by its keyword, which differs between versions of transformers
    for written in range(1, length):
        tokens = torch.tensor([text.tokens for text in texts], device=device)
        output = model(
            input_ids=tokens[:, -1:] if cache else tokens,
            attention_mask=torch.ones_like(tokens),
            use_cache=True,
            **cache,
        )
        # Without a cache of just these tokens, as under prompt tuning, each pass reads them all.
        cache = {
            name: each
            for name, each in output.items()
            if hasattr(each, "get_seq_length") and each.get_seq_length() == written
        }
        for text, drawn in zip(texts, _draw(output.logits[:, -1], generator), strict=True):
            text.add(drawn)
        bar.update(len(texts))


def _draw(logits: Tensor, generator: torch.Generator) -> list[int]:
    """Draw a token for each row. `multinomial` would take a random number for every logit."""
    cumulative = logits.float().softmax(-1).cpu().cumsum(-1)
    if cumulative[:, -1].isnan().any():
        raise ValueError("There is NaN or infinity in the model's outputs.")
    levels = (1 - torch.rand(len(logits), 1, generator=generator)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, levels).flatten().tolist()
