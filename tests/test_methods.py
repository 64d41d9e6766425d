"""`value_and_grad` as a decorator on a method."""

import copy
import gc
import pickle
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from tracing import traces

import gradrace as gr
from gradrace.function import methods

W = np.array([1.0, 2.0])


class Base:
    __slots__ = ()
    rate = 3.0

    @gr.value_and_grad
    def loss(self, w, y=0.0):
        """Its own words."""
        return self.penalty * np.sum((w - y) ** 2)

    @gr.value_and_grad(static=["n", 2], has_aux=True)
    def power(self, x, n, how="prod"):
        return self.penalty * getattr(np, how)(np.repeat(x, n)), n

    @gr.value_and_grad
    @classmethod
    def of_class(cls, x):
        return cls.rate * x

    @classmethod
    @gr.value_and_grad
    def of_class_outside(cls, x):
        return cls.rate * x

    @gr.value_and_grad
    @staticmethod
    def alone(x):
        return 3 * x

    @staticmethod
    @gr.value_and_grad
    def alone_outside(x):
        return 3 * x

    @gr.value_and_grad
    def with_no_self(x, scale):
        return scale * x


@dataclass
class Unhashable(Base):
    penalty: float


@dataclass(frozen=True)
class Frozen(Base):
    penalty: float


@dataclass(slots=True)
class Slots(Base):
    penalty: float


class Child(Unhashable):
    rate = 5.0

    @gr.value_and_grad
    def loss(self, w):
        return 10 * super().loss.__wrapped__(w)


KINDS = pytest.mark.parametrize("kind", [Unhashable, Frozen, Slots])


@KINDS
def test_each_instance_has_its_traces_and_is_watched(kind):
    a, b = kind(1.0), kind(1.0)
    with traces() as made:
        for _ in range(3):
            assert a.loss(W)[0] == b.loss(W)[0] == kind.loss(a, W)[0] == 5
    assert len(made) == 2
    object.__setattr__(b, "penalty", 2.0)
    assert (a.loss(W)[1].tolist(), b.loss(W)[1].tolist()) == ([2, 4], [4, 8])
    assert b.loss.batch([W, W], 1.0)[0].tolist() == [2, 2] and b.loss.sum(W, [0.0, 1.0])[0] == 12
    assert b.power(2.0, 3) == ((16, 3), 24) and b.power(2.0, 3, "sum") == b.power(2.0, how="sum", n=3) == ((12, 3), 6)
    assert a.loss.__doc__ == kind.loss.__doc__ == "Its own words."
    gr.gradcheck(a.loss, W, 0.5)


@KINDS
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_copies(kind, duplicate):
    model = kind(1.0)
    model.loss(W)
    other = duplicate(model)
    object.__setattr__(other, "penalty", 2.0)
    assert (other.loss(W)[0], model.loss(W)[0], duplicate(other.loss)(W)[0]) == (10, 5, 10)
    assert duplicate(other.power)(2.0, 3)[1] == 24 and duplicate(kind.loss)(other, W)[0] == 10
    assert duplicate(Child.of_class)(1.0)[0] == 5 and duplicate(super(Child, Child(1.0)).loss)(W)[0] == 5


def test_an_instance_that_holds_its_own_method_pickles():
    model = Unhashable(2.0)
    model.objective = model.loss
    again = pickle.loads(pickle.dumps(model))
    again.penalty = 3.0
    assert again.objective(W)[0] == 15 and pickle.loads(pickle.dumps(model.objective))(W)[0] == 10


@pytest.mark.parametrize("kind", [Unhashable, Frozen])
def test_an_instance_is_freed(kind):
    f = (model := kind(2.0)).loss
    ref = weakref.ref(model)
    del model
    assert f(W)[0] == 10
    del f
    gc.collect()
    assert ref() is None


def test_an_instance_with_slots_is_freed_once_others_are_used():
    ref = weakref.ref(penalty := np.array(2.0))
    assert Slots(penalty).loss(W)[0] == 10
    del penalty
    assert len({Slots(1.0).loss for _ in range(methods.MOST_KEPT)}) == methods.MOST_KEPT
    gc.collect()
    assert ref() is None


def test_class_and_static_methods(monkeypatch):
    for owner in (Base, Frozen(1.0)):
        for f in (owner.of_class, owner.alone, owner.alone_outside):
            assert f(2.0) == (6, 3)
    assert Child.of_class(2.0) == Child(1.0).of_class(2.0) == (10, 5) and Child(1.0).loss(W)[0] == 50
    assert sys.version_info >= (3, 13) or Child.of_class_outside(2.0) == (10, 5)  # a later classmethod binds by itself
    monkeypatch.setattr(Base, "rate", 4.0)
    assert Base.of_class.batch([1.0, 2.0])[0].tolist() == [4, 8]


def test_a_function_with_no_self_gets_no_instance():
    class Model:
        total = gr.value_and_grad(np.sum)
        scale = 2.0

        def plain(self, w):
            return self.scale * w

    assert Model().total(W)[0] == Model.total(W)[0] == 3
    assert Base().with_no_self(2.0, 3.0) == Base.with_no_self(2.0, 3.0) == (6, 3)
    Model.bound = gr.value_and_grad(Model().plain)
    assert Model().bound(3.0) == (6, 2)


def test_an_instance_with_methods_is_a_tree_too():
    def fn(self, w):
        return self.penalty * w

    (model := Unhashable(2.0)).loss(W)
    assert vars(gr.value_and_grad(fn)(model, 3.0)[1]) == {"penalty": 3}


def test_the_argument_after_self_cannot_be_static():
    class Model:
        @gr.value_and_grad(static="w")
        def loss(self, w):
            return w

    with pytest.raises(ValueError, match="cannot be static"):
        Model().loss(1.0)


def test_an_instance_that_gets_another_class():
    class Plain:
        def penalty(self, w):
            return w * w

        @gr.value_and_grad
        def loss(self, w):
            return self.penalty(w)

    class Steep(Plain):
        def penalty(self, w):
            return w**4

    model = Plain()
    assert model.loss(3.0) == (9, 6)
    model.__class__ = Steep
    assert model.loss(3.0) == (81, 108)
