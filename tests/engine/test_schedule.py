import math

from hypothesis import given
from hypothesis import strategies as st

from zoo.engine.schedule import Schedule


@st.composite
def schedules(draw, max_steps, any_interval=False):
    steps, epoch = draw(st.integers(1, max_steps)), draw(st.integers(2, max_steps // 4))
    interval = min(steps, epoch * math.ceil(steps / epoch / draw(st.integers(1, 100))))
    interval = (
        draw(st.sampled_from([interval, draw(st.integers(1, steps))])) if any_interval else interval
    )
    return Schedule(
        steps, draw(st.sampled_from([None, interval])), draw(st.sampled_from([None, epoch]))
    )


@given(
    schedules(200, any_interval=True), st.lists(st.integers(1, 80), min_size=1), st.integers(1, 200)
)
def test_blocks_of_any_lengths_take_each_step_and_validation_in_turn(schedule, limits, pause):
    is_short, validated = [], []
    while (first := len(is_short)) < schedule.steps:
        limit = limits[first % len(limits)]
        stop = min(pause, schedule.steps) if first < pause else schedule.steps
        block = schedule.block(first, limit, stop)
        assert 0 < block.steps <= min(limit, stop - first)
        for _ in range(block.rounds):
            is_short += block.epochs * ([False] * block.full_batches + [True] * block.short_batches)
            validated += [len(is_short)] * block.validations
    epoch = schedule.short_batch_every or math.inf
    assert is_short == [t % epoch == 0 for t in range(1, schedule.steps + 1)]
    assert validated == schedule.validation_steps.tolist()


@given(schedules(20_000), st.integers(64, 512))
def test_fixed_blocks_are_long_and_need_few_programs(schedule, limit):
    blocks = list(schedule.blocks(limit))
    assert len(set(blocks)) <= 6
    assert len(blocks) <= 2 + schedule.steps / 32
