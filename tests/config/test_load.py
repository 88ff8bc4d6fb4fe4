import random
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from dtrain.config.load import MAX_CHARACTERS, cluster_text, job_text, load_job
from dtrain.errors import InputError
from tests.jobs import parse_job


def refusal(*arguments) -> str:
    with pytest.raises(InputError) as caught:
        load_job(*arguments)
    return str(caught.value)


def cluster_file(text: str) -> Path:
    Path("cluster.conf").write_text(text)
    return Path("cluster.conf")


def test_a_job_alone_keeps_its_cluster_block(job_file):
    job = load_job(job_file)
    assert (job.name, job.train_steps, job.cluster.nworkers_per_group) == ("lenet", 1000, 3)
    assert job.neuralnet.layer[0].store_conf.shape == [1, 28, 28]


@pytest.mark.parametrize(("text", "servers"), [("nservers_per_group: 2", 2), ("", 1)])
def test_a_cluster_file_replaces_the_whole_block(job_file, text, servers):
    cluster = load_job(job_file, cluster_file(text)).cluster
    assert (cluster.nworkers_per_group, cluster.nservers_per_group) == (1, servers)
    assert not cluster.HasField("workspace")


def test_settings_follow_the_cluster_file_and_precede_the_checks(job_file):
    cluster = cluster_file("nworkers_per_group: 0")
    job = load_job(job_file, cluster, ["cluster.nworkers_per_group=4"])
    assert job.cluster.nworkers_per_group == 4


@pytest.mark.parametrize(
    "settings", [[], ["cluster="], ["updater.momentum=0.9", 'name=Zo\u00eb\'s "\u7f51" \\n#\n.']]
)
def test_the_text_of_a_job_loads_back_to_it(job_file, settings):
    job = load_job(job_file, None, settings)
    assert "cluster" not in job_text(job)
    job_file.write_text(job_text(job), encoding="utf-8")
    assert load_job(job_file, cluster_file(cluster_text(job))) == job


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace(": ", "\u00a0: "),
        lambda text: text.replace('"', "'"),
        lambda text: text.replace(" {", ": {").rstrip(),
    ],
)
def test_other_ways_to_save_a_file_give_the_same_job(job_file, resave):
    expected = load_job(job_file)
    job_file.write_bytes(resave(job_file.read_text()).encode())
    assert load_job(job_file) == expected


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        (
            "num_filters",
            "num_filter",
            19,
            'unknown field "num_filter" in convolution_conf. Did you mean "num_filters"?',
        ),
        ("kSGD", "SGD", 5, 'unknown type "SGD". Did you mean "kSGD"?'),
        ("kSGD", '"kSGD"', 5, "without quotes"),
        ("1000", "1e3", 3, 'train_steps takes a whole number such as 100, not "1e3"'),
        ("1000", "99999999999", 3, "its limit is 2147483647"),
        ("1000", "[1]", 3, "takes one value, not a list"),
        ("1000", "", 3, 'train_steps has no value before "updater"'),
        ('"lenet"', "# none\n", 2, 'name has no value before "train_steps"'),
        ("kSGD", "", 5, 'type has no value before "momentum"'),
        ("1000", "\nmany", 4, 'train_steps takes a whole number such as 100, not "many"'),
        ("1000", "1000\u200b", 3, 'not "\\u200b"'),
        ("1000", "1000 train_steps: 1", 3, "train_steps is given twice"),
        ("0.5", "0,5", 6, "with no comma"),
        ("0.5", "high", 6, "momentum takes a number"),
        ('"lenet"', "lenet", 2, "name takes text in quotes"),
        ('"lenet"', "\u201clenet\u201d", 2, "curly quote"),
        ('"lenet"', '"lenet', 2, "closing straight quote"),
        ('"lenet"', r'"C:\users"', 2, "bad escape"),
        ("name:", "name =", 2, 'expected ":" after name, not "="'),
        ("name:", '"name":', 2, "Names take no quotes"),
        ("updater {", "updater = {", 4, "updater is a block"),
        ("# A", "// A", 1, "Comments start with #"),
        ("momentum", "base_lr", 6, "It belongs in updater.learning_rate."),
        ("momentum", "seed", 6, "It belongs at the top level"),
        ("28] }", "28 }", 13, 'expected "," or "]" in the list for shape'),
        ("28] }", "28]", 15, 'A "}" is missing: does layer, opened in line 10, lack it?'),
        ('"here" }', '"here"', 24, 'the "{" of cluster is never closed'),
        ("0.25 }", "0.25 } }", 8, 'this "}" closes nothing'),
        ('"here" }', "", 24, "workspace has no value"),
        (': "here" }', "", 24, 'the file ends after "workspace"'),
    ],
)
def test_a_mistake_is_named_with_its_line(job_file, old, new, line, message):
    job_file.write_text(job_file.read_text().replace(old, new, 1), encoding="utf-8")
    error = refusal(job_file)
    assert error.startswith(f"job.conf:{line}: ")
    assert message in error


def test_mistakes_in_the_cluster_file_name_that_file(job_file):
    assert refusal(job_file, cluster_file("\nnworker_per_group: 2")) == (
        'cluster.conf:2: unknown field "nworker_per_group" at the top level. '
        'Did you mean "nworkers_per_group"?'
    )
    assert 'Remove the "cluster { }"' in refusal(job_file, cluster_file("cluster { }"))
    assert refusal(job_file, cluster_file("step_timeout: 0")).startswith("cluster.conf: ")


@pytest.mark.parametrize("text", ["", "nworkers_per_group: 2", "misspelt: 2"])
def test_files_in_the_wrong_order(job_file, text):
    assert "comes first: cluster.conf job.conf" in refusal(cluster_file(text), job_file)


def test_a_cluster_file_is_not_a_job(job_file):
    assert "holds no job" in refusal(cluster_file("nworkers_per_group: 2"))


def test_files_that_cannot_be_read(job_file):
    assert refusal(Path("jbo.conf")) == 'jbo.conf does not exist. Did you mean "job.conf"?'
    assert "Relative paths start at" in refusal(Path("elsewhere/x"))
    assert "Is a directory" in refusal(Path())
    for content in (b"\x89PNG\xff", "name: 1".encode("utf-16"), "name: 1".encode("utf-16-le")):
        job_file.write_bytes(content)
        assert "not UTF-8 text" in refusal(job_file)
    job_file.write_text(" " * (MAX_CHARACTERS + 1))
    assert "too long" in refusal(job_file)


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
def test_damaged_text_gives_a_job_or_an_input_error(job_file):
    text, generator = job_file.read_text(), random.Random(0)
    scraps = [*"{}[]<>:,;\"'\\#=-.09e \n\f\u00e9", "", "layer", "inf", "\\777", "\\U0000d800"]
    for _ in range(500):
        start = generator.randrange(len(text))
        end = start + generator.choice([0, 1, 5, 40, len(text)])
        with suppress(InputError):
            parse_job(text[:start] + generator.choice(scraps) + text[end:], "job.conf")


def test_reading_a_job_does_not_import_numpy():
    code = "import sys, dtrain.config.load; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
