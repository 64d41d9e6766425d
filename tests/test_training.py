"""BPR training: the data, the score, both trainers, and a user's own file."""

import pickle
import signal

import numpy as np
import pytest

import gradrace as gr
from gradrace import _rust, training
from gradrace.errors import InputError
from gradrace.training import Fit, Ratings, model, rust_hogwild

WIDTH = model.WIDTH


@pytest.fixture(scope="module")
def small():
    return training.generated(0, n_users=300, n_items=400, n_pairs=15_000)


@pytest.fixture(scope="module")
def reference(small):
    return training.auc(small, training.load("torch").train(small, threads=1, seed=0))


def as_set(pairs):
    return set(map(tuple, pairs.tolist()))


def scoring(ratings, scores):
    """A fit that gives every user the same scores."""
    return Fit(np.ones((ratings.n_users, 1), np.float32), np.array(scores, np.float32)[:, None], 0.0, [])


def test_generated_data_has_the_shape_of_movielens_100k():
    ratings = training.generated(0)
    assert (ratings.n_users, ratings.n_items, ratings.n_train) == (943, 1682, 80_000)
    assert len(as_set(ratings.train) | as_set(ratings.held_out)) == 100_000
    assert len(set(ratings.train[:, 0])) == 943
    assert pickle.loads(pickle.dumps(ratings)).digest == ratings.digest != training.generated(1).digest


def test_auc_leaves_out_trained_items_and_counts_a_tie_as_half():
    train, held_out = np.array([[0, 0], [1, 4]], np.uint32), np.array([[0, 1], [1, 0]], np.uint32)
    ratings = Ratings(3, 5, train, held_out)
    assert training.auc(ratings, scoring(ratings, [9, 2, 1, 2, 3])) == (1.5 / 3 + 1) / 2
    with pytest.raises(FloatingPointError, match="diverged"):
        training.auc(ratings, scoring(ratings, [9, 2, 1, 2, np.nan]))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_we_learn_as_well_as_torch_and_more_than_popularity(small, reference, threads):
    fit = training.load("rust-hogwild").train(small, threads=threads, seed=0)
    popularity = training.auc(small, scoring(small, np.bincount(small.train[:, 1], minlength=small.n_items)))
    assert training.auc(small, fit) == pytest.approx(reference, abs=0.02)
    assert reference > popularity + 0.05
    assert len(fit.epoch_s) == model.EPOCHS


def test_one_thread_repeats_itself(small):
    first, again, other = (rust_hogwild.train(small, threads=1, seed=seed).items for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_both_trainers_have_the_same_loss():
    import torch

    x = np.random.default_rng(0).normal(size=3 * WIDTH)
    rows = torch.tensor(x, requires_grad=True)
    training.load("torch").loss(rows.view(3, 1, WIDTH)).backward()
    np.testing.assert_allclose(gr.compile(gr.trace(rust_hogwild.loss, len(x)))(x)[1], rows.grad, rtol=1e-10)


def trainer(loss=rust_hogwild.loss, n_inputs=3 * WIDTH, width=WIDTH, pairs=((1, 0),)):
    users, items = np.full((2, width), 2, np.float32), np.full((1, width), 3, np.float32)
    return _rust.Trainer(gr.trace(loss, n_inputs), users, items, np.array(pairs, np.uint32), 2, 0, _rust.ISAS[0])


def test_the_loop_descends_whatever_loss_was_traced():
    fitting = trainer(lambda x: x[0] ** 2 * x[WIDTH])
    assert fitting.epoch(0.25, 2.0) == 12
    users, items = fitting.embeddings()
    assert users[:, :2].tolist() == [[2, 2], [2 / 2 - 12 / 4, 2 / 2]]
    assert items[0, :2].tolist() == [(3 / 2 - 4 / 4) / 2, 3 / 2 / 2]  # it is also the other item, and decays twice


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pairs": [(2, 0)]}, "user 2"),
        ({"pairs": [(0, 1)]}, "item 1"),
        ({"pairs": [(0, 0, 0)]}, "pairs must have shape"),
        ({"width": 2 * WIDTH}, "users must have shape"),
        ({"loss": gr.sum, "n_inputs": 5}, "three rows"),
    ],
)
def test_the_loop_refuses_what_does_not_fit(change, words):
    with pytest.raises(ValueError, match=words):
        trainer(**change)


def test_a_signal_stops_the_training(small, monkeypatch):
    monkeypatch.setattr(rust_hogwild, "EPOCHS", 10**4)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            rust_hogwild.train(small, threads=2, seed=0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert len(caught.traceback[1].locals.get("epoch_s", [])) < 10**4 - 1


def test_a_misspelt_trainer():
    with pytest.raises(InputError, match="did you mean 'rust-hogwild'"):
        training.load("rust-hogwld")


@pytest.mark.parametrize("name", training.TRAINERS)
def test_a_tiny_file_trains(tmp_path, name):
    rows = (f"{user}\t{(user * 3 + k * k) % 11}\n" for user in range(12) for k in range(4))
    (tmp_path / "u.data").write_text("".join(rows))
    ratings = training.read(tmp_path / "u.data")
    fit = training.load(name).train(ratings, threads=2, seed=0)
    users, items = ratings.train.T
    scores = fit.users @ fit.items.T
    assert scores[users, items].mean() > scores.mean() + 0.1
