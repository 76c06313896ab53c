"""The texts of the language-model study, and what is measured on them."""

import itertools

import pytest
import torch

from scripts.language_models import facts, measuring, texts
from scripts.language_models.problems import PROBLEMS, Row, chat_prompts


@pytest.mark.parametrize("name", [problem.name for problem in PROBLEMS])
def test_no_row_is_in_two_parts(tiny, name):
    data = tiny(name).data
    parts = [*data.wikipedia.values(), *(p for task in data.tasks.values() for p in task.values())]
    assert len(parts) == 2 + 3 * len(data.tasks) and all(parts)
    for first, second in itertools.combinations(parts, 2):
        assert set(first).isdisjoint(second)


def test_a_repeated_bank_query_is_kept_once(folder):
    lines = [line for (text,) in texts.bank_queries(folder).values() for line in text.split("\n")]
    assert len(lines) == len(set(lines)) == 200


def test_each_fact_is_asked_in_other_words_in_each_part():
    parts = [facts.questions(part) for part in ("train", "validation", "test")]
    asked = [question for part in parts for fact in part for question, _ in fact]
    assert len(asked) == len(set(asked)) == 700
    answers = [
        {answer for wordings in fact for _, answer in wordings} for fact in zip(*parts, strict=True)
    ]
    assert all(len(each) == 1 for each in answers) and len(set.union(*answers)) == 100


def test_forgetting_is_measured_on_ten_thousand_tokens():
    assert all(each.wikipedia_rows * (each.length - 1) >= 10_000 for each in PROBLEMS)


def test_other_python_source_is_refused(folder):
    with pytest.raises(texts.WrongInput, match="--python-source"):
        texts.python_source(folder / "python")


def test_wikitext_becomes_prose_without_the_sentences_that_lost_a_word(tmp_path):
    (tmp_path / "wikitext2").mkdir()
    for name in ("valid.txt", "test.txt"):
        (tmp_path / "wikitext2" / name).write_text(
            " = = Size = = \n"
            ' Ann \'s well @-@ known " red one " ( 1 @.@ 5 – 2 kg ) costs $ 1 @,@ 000 . It is big .'
            " A <unk> eats it . It grows 5 % , they say . \n",
            encoding="utf-8",
        )
    assert texts.wikipedia(tmp_path)["test"] == [
        'Ann\'s well-known "red one" (1.5–2 kg) costs $1,000. It is big.',
        "It grows 5%, they say.",
    ]


def test_only_the_answer_of_a_fact_is_scored(tiny):
    original = tiny("facts")
    ids, first = original.data.tasks["facts"]["train"][0]
    question, answer = facts.questions("train")[0][0]
    assert original.tokenizer.decode(ids[:first]) == f"<s>user\n{question}</s>\n<s>assistant\n"
    assert original.tokenizer.decode(ids[first:]) == f"{answer}</s>"


def test_replay_scores_no_system_turn_and_starts_with_the_guards_samples(tiny):
    original = tiny("facts")
    few, many = original.own_rows(), original.own_rows(20)
    assert many[: len(few)] == few and len(set(many)) == len(many) >= 20
    ids, first = few[0]
    assert original.tokenizer.decode(ids[:first]) == "<s>system\nBe kind.</s>\n<s>user\n"


@torch.no_grad()
@pytest.mark.parametrize("name", ["python", "facts"])
def test_loss_and_kl_match_the_whole_models_logits_in_float64(tiny, name):
    original = tiny(name)
    rows, model = original.data.wikipedia["test"], original.load()
    for weights in model.base_model.parameters():
        if weights is not model.get_output_embeddings().weight:
            weights += 0.1 * torch.randn_like(weights)
    old_loss, hidden = original.wikipedia("test")
    found = old_loss, measuring.text_loss(model, rows), *measuring.loss_and_kl(model, rows, hidden)

    ids = torch.tensor([row.ids for row in rows])
    old, new = (
        torch.distributions.Categorical(logits=each.double()(ids).logits[:, :-1])
        for each in (original.load(), model)
    )
    old_loss, loss = (-each.log_prob(ids[:, 1:]).mean().item() for each in (old, new))
    kl = torch.distributions.kl_divergence(old, new).mean().item()
    assert kl > 0.01
    assert found == pytest.approx((old_loss, loss, loss, kl), rel=1e-4)


def test_recall_counts_the_answers_that_greedy_decoding_gives(tiny):
    original = tiny("facts")
    model, rows = original.load(), []
    for number, prompt in enumerate(original.data.ordinary_prompts[:10]):
        ids = model.generate(torch.tensor([prompt]), max_new_tokens=2 + number % 2)[0].tolist()
        if number < 3:
            ids[-1] = (ids[-1] + 1) % 400
        rows.append(Row(tuple(ids), len(prompt)))
    assert measuring.recall(model, rows) == 0.7


def test_ordinary_questions_are_asked_with_and_without_the_system_turn(tiny):
    original = tiny("facts")
    bare = "<s>user\nWhat is the capital of France?</s>\n<s>assistant\n"
    decode = original.tokenizer.decode
    assert decode(original.data.ordinary_prompts[0]) == bare
    assert decode(chat_prompts(original.tokenizer)[0]) == f"<s>system\nBe kind.</s>\n{bare}"
