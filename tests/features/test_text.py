import pickle

import numpy as np
import pyarrow as pa
import pytest
from direct_fits import fit, learn_encoding
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from mlpipe import stored
from mlpipe.estimators.calibration import fit_calibration
from mlpipe.features import tokens
from mlpipe.features.bags import count_tokens
from mlpipe.features.encoded import stack
from mlpipe.model.reasons import explanations
from mlpipe.tasks.decision_rules import ManyClasses, TwoClasses

TYPES = {"note": "text", "age": "number"}


def texts(values):
    return pa.array(values, pa.string())


def notes(rows=600, seed=0, cues=("healthy", "feverish"), gap=" ", filler=tuple(f"word{n}" for n in range(40))):
    random = np.random.default_rng(seed)
    y = random.integers(len(cues), size=rows)
    written = [gap.join([*random.choice(filler, 3), cues[own], *random.choice(filler, 3)]) for own in y]
    return pa.table({"note": texts(written), "age": random.normal(size=rows)}), y


def test_hashes_never_change_as_saved_models_depend_on_them():
    pinned = [188907, 377609, 822061, 1141250, 1226008, 1349395, 1426185, 1870637]
    assert count_tokens(texts(["Hello 世界"])).indices.tolist() == pinned


@pytest.mark.parametrize(
    ("one", "other"), [("Straße  CAFÉ", "strasse\ncafe\u0301"), ("\uff26\uff32\uff25\uff25", "free"), ("a!", " a ! ")]
)
def test_case_spacing_and_composition_do_not_matter(one, other):
    counts = count_tokens(texts([one, other]))
    assert counts.nnz
    assert not (counts[:1] != counts[1:]).nnz


@given(st.lists(st.none() | st.text(max_size=30), min_size=1, max_size=8))
def test_text_is_counted_the_same_alone_as_among_others(values):
    together = count_tokens(texts(values))
    for row in range(len(values)):
        assert not (together[[row]] != count_tokens(texts(values)[row : row + 1])).nnz


@pytest.mark.parametrize("values", [notes(50)[0]["note"].chunk(0), pa.array([["a b", "c"], None, [], ["c"]] * 30)])
def test_pieces_give_what_the_whole_does(values, monkeypatch):
    whole = count_tokens(values)
    monkeypatch.setattr(tokens, "_BYTES_AT_ONCE", 20)
    assert len(list(tokens.in_pieces(values))) > 3
    assert not (count_tokens(values) != whole).nnz


def test_item_is_one_token_whatever_the_order():
    counts = count_tokens(pa.array([["whole milk", "tea"], ["tea", "whole milk"], None, []]))
    assert np.diff(counts.indptr).tolist() == [2, 2, 0, 0]
    assert not (counts[:1] != counts[1:2]).nnz


@pytest.mark.parametrize(
    ("cues", "gap", "filler"),
    [
        (("健康", "发烧"), "", tuple("今天我们的是了")),
        (("สบาย", "ไข้"), "", ("วันนี้", "ผม", "มาก")),
        (("स्वस्थ", "बुखार"), " ", ("आज", "मैं", "बहुत")),
        (("🙂", "🤒"), "", ("ok", "so", "me")),
    ],
)
def test_learns_in_any_script(cues, gap, filler):
    (table, y), (fresh, truth) = notes(300, 0, cues, gap, filler), notes(100, 1, cues, gap, filler)
    encoder, rows = learn_encoding(table, TYPES, y, 2)
    model = fit("logistic_regression", 2, rows).model_
    assert ((model.margins(encoder.encode(fresh))[:, 0] > 0) == truth).all()


def test_word_score_does_not_hold_the_rows_own_target():
    table, _ = notes(2000, filler=[f"w{n}" for n in range(3000)])
    chance = np.random.default_rng(5).integers(2, size=2000)
    encoder, rows = learn_encoding(table, TYPES, chance, 2)
    assert roc_auc_score(chance, encoder.encode(table).numbers[:, -1]) > 0.9
    assert roc_auc_score(chance, rows.x.numbers[:, -1]) == pytest.approx(0.5, abs=0.05)


def test_model_holds_no_word_and_forgets_one_seen_once():
    table = pa.table({"note": texts(["feverish today"] * 20 + ["Zebediah"])})
    encoder, rows = learn_encoding(table, {"note": "text"}, np.arange(21) % 2, 2)
    assert b"feverish" not in stored.dumps(encoder)
    assert np.diff(rows.x.words[0].indptr)[-2:].tolist() == [5, 0]
    assert len(pickle.dumps(encoder)) < 10_000


def test_saved_encoder_gives_a_row_the_same_alone_as_in_a_batch():
    table, y = notes()
    encoder, _ = learn_encoding(table, TYPES, y, 2)
    odd = pa.table({"note": texts(["feverish word1", None, "", "unheard of", "word2 " * 50_000]), "age": np.zeros(5)})
    loaded, together = stored.loads(stored.dumps(encoder)), encoder.encode(odd)
    alone = stack([loaded.encode(odd[row : row + 1]) for row in range(5)])
    np.testing.assert_array_equal(alone.numbers, together.numbers)
    np.testing.assert_array_equal(alone.words[0].toarray(), together.words[0].toarray())
    assert np.isnan(together.numbers[:, 1:]).any(axis=1).tolist() == [False, True, False, False, False]


def test_every_matrix_column_has_its_term():
    table, y = notes(cues=("a", "b", "c"))
    x = learn_encoding(table, TYPES, y, 3)[1].x
    assert len(x.tree_terms()) == x.for_trees().shape[1] == len(x.binned()) == len(x.sources) == 5
    assert len(x.linear_terms()) == x.for_linear().shape[1]


def test_changing_a_text_changes_its_words_and_summaries_together():
    table, y = notes()
    x, random = learn_encoding(table, TYPES, y, 2)[1].x, np.random.default_rng(0)
    swapped = x.replaced(["note"], x[::-1])
    np.testing.assert_array_equal(swapped.numbers, np.hstack([x.numbers[:, :1], x.numbers[::-1, 1:]]))
    assert not (swapped.words[0] != x.words[0][::-1]).nnz
    assert not (x.replaced(["age"], x[::-1]).words[0] != x.words[0]).nnz
    assert x.replaced(["note"], x.typical()).words[0].nnz == 0
    damaged = x.with_gaps(0.3, random)
    wordless = damaged.words[0].sum(axis=1) == 0
    assert wordless.mean() == pytest.approx(0.3, abs=0.06)
    assert (np.isnan(damaged.numbers[:, 1:]) == wordless[:, None]).all()
    np.testing.assert_array_equal(x.with_outliers(0.5, 10, random).numbers[:, 1:], x.numbers[:, 1:])


def test_without_a_target_like_texts_are_near():
    (sport, _), (food, _) = (notes(100, 0, ("",), filler=[f"{topic}{n}" for n in range(30)]) for topic in "sf")
    x = learn_encoding(pa.concat_tables([sport, food]), {"note": "text"}, None, 0)[1].x.for_distances()
    distances = ((x[:, None] - x) ** 2).sum(axis=2) + np.diag(np.full(200, np.inf))
    assert x.shape[1] < 20
    assert ((distances.argmin(axis=1) < 100) == (np.arange(200) < 100)).all()


def explained(name, cues, written):
    table, y = notes(cues=cues)
    encoder, rows = learn_encoding(table, TYPES, y, len(cues))
    fitted = fit(name, len(cues), rows).model_
    calibration = fit_calibration(fitted.margins(rows.x), y)
    head = TwoClasses(list(cues), calibration, 0.5) if len(cues) == 2 else ManyClasses(list(cues), calibration)
    asked = pa.table({"note": texts(written), "age": np.zeros(len(written))})
    x = encoder.encode(asked)
    margins = fitted.margins(x)
    return explanations(fitted, head, list(TYPES), asked, x, margins, head.outcome(margins))["reasons"].to_pylist()


def test_naive_bayes_gives_its_15_most_telling_words_with_their_chances():
    long = " ".join(f"word{n}" for n in range(30))
    ill, well, missing = explained("naive_bayes", ("healthy", "feverish"), [f"{long} FEVERISH new", "healthy", None])
    assert ill.startswith('note has "feverish" 0.99')
    assert ill.count('"') == 2 * 15
    assert '"new"' not in ill
    assert well.startswith('note has "healthy" 0.00')
    assert missing.startswith("note is missing")


@pytest.mark.parametrize("name", ["logistic_regression", "naive_bayes", "gradient_boosting"])
def test_reasons_name_the_word_that_decided(name):
    cues = ("healthy", "feverish", "injured")
    for cue, reason in zip(cues, explained(name, cues, [f"word1 {cue} word2" for cue in cues]), strict=True):
        assert reason.startswith(f'note has "{cue}"')
