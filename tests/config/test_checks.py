import re

import pytest

from dtrain.config.event_schedule import is_due
from dtrain.config.notices import notices
from dtrain.errors import InputError
from tests.jobs import parse_job

NET = 'neuralnet { layer { name: "a" } }'


def job(text: str):
    return parse_job(f"{NET} train_steps: 100 {text}", "job.conf")


def schedule(text: str) -> str:
    return f"updater {{ learning_rate {{ {text} }} }}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("test_steps: -2", "test_steps must be a number of batches, or -1"),
        ("checkpoint_freq: -1", "checkpoint_freq must be 0 or more, not -1"),
        ("micro_batches: 0", "micro_batches must be from 1 to 4,096"),
        ("micro_batches: 2000000000", "micro_batches must be from 1 to 4,096"),
        ('checkpoint_path: ""', "checkpoint_path must be a path"),
        ("updater { momentum: 1 }", "updater.momentum must be at least 0 and below 1, not 1"),
        ("updater { weight_decay: nan }", "updater.weight_decay must be a finite"),
        ("updater { delta: 1e-60 }", "updater.delta must be above 0"),
        ("updater { adam_conf { beta2: 1 } }", "updater.adam_conf.beta2 must be"),
        (schedule("base_lr: -0.1"), "base_lr must be 0 or more, not -0.1."),
        (schedule("base_lr: 1e60"), "base_lr must be a finite"),
        (schedule("type: kStep"), "kStep needs step_conf { change_freq: ... }"),
        (schedule("type: kStep step_conf { change_freq: 0 }"), "change_freq must be 1 or more"),
        (schedule("type: kStep step_conf { change_freq: 1 gamma: 10 }"), "at most 1, not 10"),
        (schedule("type: kLinear linear_conf { change_freq: 5 }"), "{ final_lr: ... }"),
        (schedule("type: kInverseT inverset_conf { final_lr: 0 }"), "final_lr must be above 0"),
        (schedule("type: kFixedStep fixedstep_conf { step: [0, 5] step_lr: 1 }"), "one rate for"),
        (schedule("type: kFixedStep fixedstep_conf { step: [5, 5] step_lr: [1, 2] }"), "must rise"),
        ("cluster { nworkers_per_group: 0 }", "cluster.nworkers_per_group must be 1 or more"),
        ("cluster { nworker_groups: 0 }", "must be 1 or more"),
        ("cluster { nworker_groups: 3 nserver_groups: 2 }", "does not divide nworker_groups, 3"),
        ("cluster { staleness: -1 }", "must be 0 or more"),
        ("cluster { nworker_groups: 100000 }", "more than 4,096"),
        ("cluster { heartbeat_timeout: 0 }", "cluster.heartbeat_timeout must be 1 or more"),
    ],
)
def test_a_bad_value_is_refused_by_file_and_field(text, message):
    with pytest.raises(InputError, match=f"^job.conf: .*{re.escape(message)}"):
        job(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NET, "train_steps is missing"),
        ("train_steps: 1", "neuralnet has no layers"),
        ("train_steps: 1 neuralnet { layer {} partition_dim: 2 }", "partition_dim must be 0"),
    ],
)
def test_a_job_needs_steps_and_a_net(text, message):
    with pytest.raises(InputError, match=message):
        parse_job(text, "job.conf")


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("test_freq: 10", "test_freq"),
        ("validate_freq: 10", "validate_freq"),
        ("checkpoint_after: 10", "checkpoint_after"),
        ("checkpoint_after: 101 checkpoint_freq: 1", "checkpoint_freq"),
        ("updater { type: kAdam momentum: 0.9 }", "updater.momentum"),
        ("updater { adam_conf {} }", "updater.adam_conf"),
        (schedule("step_conf { change_freq: 5 }"), "updater.learning_rate.step_conf"),
        (
            schedule("type: kFixedStep base_lr: 2 fixedstep_conf { step: 0 step_lr: 1 }"),
            "updater.learning_rate.base_lr",
        ),
        ("cluster { nworkers_per_procs: 2 }", "cluster.nworkers_per_procs"),
    ],
)
def test_a_setting_without_effect_gets_one_notice(text, field):
    [notice] = notices(job(text))
    assert notice.startswith(f"{field} has no effect: ")


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("auto_partition: true partition_dim: 1", "neuralnet.partition_dim"),
        ('layer { name: "b" include: kDeploy }', 'layer "b"'),
        ('layer { name: "b" include: kTest exclude: kTest }', 'layer "b"'),
    ],
)
def test_a_part_of_the_net_without_effect_gets_one_notice(text, field):
    [notice] = notices(parse_job(f"train_steps: 1 neuralnet {{ layer {{}} {text} }}", "job.conf"))
    assert notice.startswith(f"{field} has no effect: ")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "test_steps: -1 test_freq: 500 disp_after: 5",
        "updater { type: kAdam momentum: 0 delta: 1e-6 adam_conf { beta1: 0 } }",
        schedule("type: kFixedStep base_lr: 0.1 fixedstep_conf { step: 0 step_lr: 0.1 }"),
        "cluster { nworkers_per_procs: 1 }",
    ],
)
def test_a_sound_job_gets_no_notice(text):
    assert notices(job(text)) == []


@pytest.mark.parametrize(
    ("freq", "after", "steps"), [(4, 0, [0, 4, 8]), (3, 5, [5, 8]), (0, 0, []), (0, 5, [])]
)
def test_when_an_event_is_due(freq, after, steps):
    assert [step for step in range(10) if is_due(step, freq, after)] == steps
