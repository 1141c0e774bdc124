import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from torch import nn

import cbmlib


@given(st.floats(0, 5), st.floats(0.01, 5), st.sampled_from(["hard", "soft"]))
def test_closed_form_reaches_the_numerical_minimum(loss, age, mode):
    def cost(w):
        return w * loss + (-age * w if mode == "hard" else age * (w**2 / 2 - w))

    weight = cbmlib.self_paced_weights(torch.tensor(loss, dtype=torch.float64), age, mode)
    assert (
        0 <= weight <= 1
        and cost(weight) <= cost(torch.linspace(0, 1, 2001, dtype=torch.float64)).min() + 1e-12
    )
    assert weight * loss + cbmlib.self_paced_regularizer(weight, age, mode) == pytest.approx(
        float(cost(weight))
    )


def test_weights_carry_no_gradient():
    logits = torch.tensor([[math.log(3), 0.0]], requires_grad=True)
    cbmlib.paced_loss(logits, torch.tensor([0]), age=1.0).backward()
    weight = 1 + math.log(0.75)
    assert logits.grad[0].tolist() == pytest.approx([-0.25 * weight, 0.25 * weight])


def test_distillation_against_scipy():
    student = torch.tensor([[1.0, 0, -1], [0, 2, 1]], requires_grad=True)
    teacher = torch.tensor([[2.0, 0, 0], [3, 0, 0]], requires_grad=True)
    loss = cbmlib.paced_distillation_loss(student, teacher, torch.tensor([0, 1]), age=1.0, temperature=2)
    # The teacher is wrong about the second sample, which so has no weight.
    weight = 1 + math.log(special.softmax([2, 0, 0])[0])
    divergence = special.rel_entr(special.softmax([1, 0, 0]), special.softmax([0.5, 0, -0.5])).sum()
    assert loss.item() == pytest.approx(4 * weight * divergence / 2, rel=1e-5)
    loss.backward()
    assert teacher.grad is None


def test_ages():
    assert cbmlib.age_schedule("student")[::50] == pytest.approx([0.6, 0.9, 1.2, 1.2])
    assert cbmlib.age_schedule("teacher")[::50] == pytest.approx([0.8, 0.95, 1.1, 1.1])
    losses = torch.arange(10.0).flip(0)
    assert cbmlib.self_paced_weights(losses, cbmlib.quantile_age(losses, 0.3), "hard").sum() == 3
    with pytest.raises(ValueError, match="age"):
        cbmlib.self_paced_weights(losses, 0)


def test_teacher_moves_only_when_updated():
    student, inputs = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), torch.randn(8, 3)
    teacher = cbmlib.FrozenTeacher(student)
    optimiser = torch.optim.SGD(student.parameters(), 0.1)
    for _ in range(2):
        before = {name: value.clone() for name, value in teacher.state_dict().items()}
        (student(inputs) * teacher.train()(inputs)).sum().backward()
        optimiser.step()
        torch.testing.assert_close(dict(teacher.state_dict()), before, rtol=0, atol=0)
        teacher.update(student)
        torch.testing.assert_close(teacher.model.state_dict(), student.state_dict(), rtol=0, atol=0)
        assert not torch.equal(teacher.model[1].running_mean, before["model.1.running_mean"])


@pytest.mark.parametrize("age", [torch.tensor(-1.0), torch.tensor([1, math.nan, 1]), torch.ones(3, 1)])
def test_a_tensor_age_that_would_give_wrong_weights_is_refused(age):
    for function in (cbmlib.self_paced_weights, cbmlib.self_paced_regularizer):
        with pytest.raises(ValueError, match="age must be"):
            function(torch.rand(3), age)


def test_a_quantile_is_an_age_even_at_zero_or_after_divergence():
    for losses in (torch.zeros(3), torch.full((3,), math.nan)):
        assert cbmlib.self_paced_weights(losses, cbmlib.quantile_age(losses, 0.5)).tolist() == [0, 0, 0]


def test_a_teacher_of_another_shape_is_not_broadcast():
    with pytest.raises(ValueError, match="teacher_logits"):
        cbmlib.paced_distillation_loss(torch.rand(4, 3), torch.rand(1, 3), torch.tensor([0]), 1.0)
