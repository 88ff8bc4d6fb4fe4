import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.benchmarks.testbed import Testbed
from tests.jobs import HYBRID, Runner, assert_close, cluster, layer, smooth_job

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_the_architecture_names_files_that_exist():
    named = re.findall(
        r"`((?:dtrain|tests|protos)/[\w/.]+)`", (ROOT / "docs/architecture.md").read_text()
    )
    assert len(named) > 20
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.root
def test_the_tutorial_runs(tmp_path):
    testbed = Testbed(3)
    try:
        script = "".join(blocks("tutorial.md", "sh")).replace('"node', '"h')
        script = script.replace("\nEND\n", f'\nssh_config: "{testbed.ssh_config}"\nEND\n')
        path = f"PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
        command = [*testbed.prefix, path, "sh", "-ec", script]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    finally:
        testbed.close()
    assert done.returncode == 0, done.stderr
    accuracies = re.findall(r"test: .* accuracy ([\d.]+)%", done.stdout)
    assert [float(accuracy) >= 80 for accuracy in accuracies[:2]] == [True, True]
    for name in ("net.svg", "predictions.csv", "lenet.onnx", "runs/three/report.html"):
        assert (tmp_path / "tutorial" / name).stat().st_size > 1000


@pytest.mark.slow
def test_the_example_layer_takes_one_file_and_its_conf_message(tmp_path, data):
    copy = tmp_path / "copy"
    for folder in ("dtrain", "protos", "scripts"):
        shutil.copytree(ROOT / folder, copy / folder)
    (value, field, message), schema = (
        blocks("adding-a-layer.md", "proto"),
        copy / "protos/layer.proto",
    )
    text = schema.read_text().replace("enum LayerType {\n", "enum LayerType {\n" + value)
    schema.write_text(
        text.replace("message LayerProto {\n", "message LayerProto {\n" + field) + message
    )
    subprocess.run([sys.executable, copy / "scripts/generate_protos.py"], check=True)
    (copy / "dtrain/layers/swish.py").write_text(blocks("adding-a-layer.md", "python")[0])

    def job(layers):
        return re.sub(r'layer \{ name: "tanh".*\n', layers, smooth_job(data))

    from_parts = (
        layer("doubled", "kAdd", "fc1 fc1")
        + layer("gate", "kSigmoid", "doubled")
        + layer("tanh", "kMultiply", "fc1 gate")
    )
    runner = Runner(tmp_path, ["env", f"PYTHONPATH={copy}"])
    try:
        swish = job(layer("tanh", "kSwish", "fc1", "swish_conf { beta: 2 }"))
        run = runner.train(swish, *cluster(2), *HYBRID)
        assert_close(run.params, runner.train(job(from_parts)).params)
    finally:
        runner.close()
